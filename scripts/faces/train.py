"""Train the face detector for a fixed duration and export its weights' moving average."""

import argparse
import copy
import math
import time
from pathlib import Path

import torch
from torch import Tensor
from torch.export import Dim
from torch.nn import functional

from faces.augmentation import IMAGE_SIZE, BatchGenerator, ReplayBuffer
from faces.data import TrainingData
from faces.network import FaceDetector
from stylekit.inference.face_detection import OUTPUT_STRIDE, REFERENCE_SIZE
from stylekit.models.export import serialize_program
from stylekit.training.optimizers import Muon

LEARNING_RATE, MUON_LEARNING_RATE = 5e-3, 2e-2
LOG_INTERVAL_SECONDS = 60
MIN_FACE_SIZE, MAX_FACE_SIZE = 9, 230


def build_targets(boxes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return each cell's positive weight, negative mask and regression target."""
    x, y, size, state = boxes[..., None, None].unbind(2)
    axis = (torch.arange(IMAGE_SIZE // OUTPUT_STRIDE, device=boxes.device) + 0.5) * OUTPUT_STRIDE
    distance = torch.hypot(x - axis, y - axis[:, None])
    is_face = (state > 0) & (size >= MIN_FACE_SIZE) & (size <= MAX_FACE_SIZE)
    is_face &= (torch.minimum(x, y) > 0) & (torch.maximum(x, y) < IMAGE_SIZE)
    # A radius of 0.72 * OUTPUT_STRIDE always contains a cell's center.
    positive = is_face & (distance < (0.14 * size).clamp(min=0.72 * OUTPUT_STRIDE))
    ignore_radius = (torch.where(is_face, 0.3, 0.6) * size).clamp(min=1.2 * OUTPUT_STRIDE)
    negative = ~((state != 0) & (distance < ignore_radius)).any(1)
    # Large faces have more positive cells; the exponent keeps them from dominating the loss.
    weight, owner = (positive * positive.sum((2, 3), keepdim=True).clamp(min=1) ** -0.7).max(1)
    x, y, size = (value.flatten(1).gather(1, owner.flatten(1)).view_as(owner) for value in (x, y, size))
    regression = [(x - axis) / size, (y - axis[:, None]) / size, (size / REFERENCE_SIZE).log()]
    return weight, negative, torch.stack(regression, 1)


def compute_losses(output: Tensor, boxes: Tensor) -> Tensor:
    """Return the positive focal loss, the negative focal loss and the box loss."""
    weight, negative, regression = build_targets(boxes)
    logit = output[:, 0]
    probability = logit.sigmoid()
    terms = [
        functional.softplus(-logit) * (1 - probability).square() * weight,
        functional.softplus(logit) * probability.square() * negative,
        (output[:, 1:] - regression).abs().sum(1) * weight,
    ]
    return torch.stack([term.sum() for term in terms]) / weight.sum().clamp(min=1)


def export_detector(model: FaceDetector, path: Path) -> None:
    program = torch.onnx.export(
        model.cpu().eval(),
        (torch.zeros(1, 3, 96, 128),),
        input_names=["image"],
        output_names=["cells"],
        dynamic_shapes=({2: 32 * Dim("h"), 3: 32 * Dim("w")},),
        opset_version=20,
        verbose=False,
    )
    path.write_bytes(serialize_program(program))


def list_float_tensors(model: FaceDetector) -> list[Tensor]:
    """Return the parameters and batch normalization statistics, detached but sharing storage."""
    return [value for value in model.state_dict().values() if value.is_floating_point()]


def train_detector(data: TrainingData, path: Path, seconds: float, batch_size: int) -> None:
    """Train for seconds, counted from the end of the first step, and export the result to path."""
    device = data.scenes.device
    use_cuda = device.type == "cuda"
    buffer = ReplayBuffer(BatchGenerator(data), reuse=1 if use_cuda else 5)
    model = FaceDetector().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    average = copy.deepcopy(model)
    tensors, average_tensors = list_float_tensors(model), list_float_tensors(average)
    parameters = list(model.parameters())
    is_inner = [value.ndim > 1 and min(value.shape[:2]) >= 8 for value in parameters]
    optimizers = [
        Muon([x for x, inner in zip(parameters, is_inner, strict=True) if inner], LEARNING_RATE),
        torch.optim.Adam(
            [x for x, inner in zip(parameters, is_inner, strict=True) if not inner], LEARNING_RATE
        ),
    ]
    step, elapsed, start_time, next_log = 0, 0.0, 0.0, 0.0
    while elapsed < seconds:
        progress = elapsed / seconds
        for optimizer, base_rate in zip(optimizers, (MUON_LEARNING_RATE, LEARNING_RATE), strict=True):
            optimizer.param_groups[0]["lr"] = base_rate * min((step + 1) / 40, 1, (1 - progress) / 0.6)
        images, boxes = buffer.sample_batch(batch_size)
        with torch.autocast(device.type, torch.bfloat16, enabled=use_cuda):
            output = model(images.contiguous(memory_format=torch.channels_last))
        losses = compute_losses(output.float(), boxes)
        model.zero_grad()
        losses.sum().backward()
        torch.nn.utils.clip_grad_norm_(parameters, 2.0)
        for optimizer in optimizers:
            optimizer.step()
        step += 1
        torch._foreach_lerp_(average_tensors, tensors, min(1.0, max(0.005, 25 / step)))
        if step == 1:
            start_time = time.monotonic()
        elapsed = time.monotonic() - start_time
        if elapsed >= min(next_log, seconds):
            next_log = (math.floor(elapsed / LOG_INTERVAL_SECONDS) + 1) * LOG_INTERVAL_SECONDS
            values = " ".join(f"{value:.3f}" for value in losses.tolist())
            print(f"{elapsed:.0f} s, step {step}, positive/negative/box loss {values}", flush=True)
    export_detector(average, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--seconds", type=float, default=2400)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--labels", type=Path, default=Path(__file__).with_name("labels.json"))
    arguments = parser.parse_args()
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    data = TrainingData(arguments.data_directory, arguments.labels, device)
    train_detector(data, arguments.output, arguments.seconds, arguments.batch_size)


if __name__ == "__main__":
    main()
