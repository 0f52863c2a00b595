"""GPU requirements on the code, checked without a GPU where possible."""

from functools import wraps
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from conftest import assert_one_line, load_example, measure_distance, save_untrained_model
from PIL import Image
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from stylekit import EFDMix, StylekitError, Stylizer
from stylekit.config.loading import load_config
from stylekit.config.schema import ModelConfig
from stylekit.models.painter.networks import PainterNetwork
from stylekit.models.registry import build_network
from stylekit.models.serialization import BUNDLED_PATH, save_model
from stylekit.models.spec import STAGES
from stylekit.models.vgg import VGG
from stylekit.runtimes.onnx import OnnxRuntime
from stylekit.training.trainer import Trainer
from stylekit.utils.devices import DeviceFallback, select_device
from stylekit.utils.gpu import log_cpu_fallback

CONTENT, STYLE = load_example("chelsea"), load_example("night_cafe")
RECIPES = pytest.mark.parametrize("recipe", ["coco.yaml", "efdm.yaml", "cbam.yaml"])


def run_train_step(recipe, vgg_file, images):
    config = load_config(recipe, {"vgg": vgg_file, "precision": "fp32", "model.encoder": "vgg16"})
    trainer = Trainer(build_network(config.model), config, images.device)
    return trainer.train_step(
        trainer.objective.extract_features(images), trainer.objective.extract_features(images.flip(1))
    )


@RECIPES
def test_training_step_never_reads_from_the_device(recipe, vgg_file):
    """Meta tensors have no values, so reading one, or combining one with a CPU tensor, is an error."""
    terms = run_train_step(recipe, vgg_file, torch.empty(2, 3, 64, 64, device="meta"))
    assert terms and all(term.is_meta for term in terms.values())


class HostCopyCounter(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and result.is_meta:
            self.count += any(isinstance(x, torch.Tensor) and x.is_cpu and x.ndim > 0 for x in args)
        return result


@pytest.mark.parametrize(
    ("architecture", "stage"),
    [*(("painter", x) for x in STAGES), ("efdm", "encode_style"), ("efdm", "stylize"), ("cbam", "stylize")],
)
def test_a_stage_neither_reads_from_the_device_nor_copies_to_it(monkeypatch, tmp_path, architecture, stage):
    """A CUDA graph could capture neither."""
    save_model(network := build_network(ModelConfig(architecture)), path := tmp_path / "model.safetensors")
    stylizer = Stylizer(path, "cpu", precision="fp32")
    inputs, run = {}, stylizer.runtime.run
    monkeypatch.setattr(stylizer.runtime, "run", lambda name, x: run(name, inputs.setdefault(name, x)))
    stylizer.stylize(CONTENT, STYLE if stylizer.takes_style else None)
    inputs["extract_textures"] = inputs.get("encode_style")
    network = network.eval().requires_grad_(False).to("meta")
    arguments = [torch.as_tensor(inputs[stage][name]).to("meta") for name in network.list_inputs(stage)]
    getattr(network, stage)(*arguments)  # The first call copies the constants.
    with HostCopyCounter() as counter:
        assert all(output.is_meta for output in getattr(network, stage)(*arguments))
        assert counter.count == 0
        torch.ones(2).to("meta")
        assert counter.count == 1


def test_mixing_never_reads_from_the_device():
    assert EFDMix(p=1)(torch.empty(4, 3, 8, 8, device="meta")).is_meta


def test_batch_shares_passes_and_matches_single_results(torch_stylizer, monkeypatch):
    product_image = Image.new("RGB", (96, 64), "white")
    product_image.paste(load_example("coffee", (32, 32)), (20, 20))
    transparent = load_example("rocket").convert("RGBA")
    transparent.paste(0, (0, 0, 40, 64))
    contents = [
        load_example("chelsea"),
        load_example("astronaut"),
        product_image,
        transparent,
        load_example("coffee", (50, 70)),
    ]
    expected = [torch_stylizer.stylize(content, STYLE, strength=0.9) for content in contents]
    batch_sizes, run = [], torch_stylizer.runtime.run

    def record_batch_size(stage, inputs):
        if stage == "stylize":
            batch_sizes.append(len(inputs["content"]))
        return run(stage, inputs)

    monkeypatch.setattr(torch_stylizer.runtime, "run", record_batch_size)
    monkeypatch.setattr(torch_stylizer.runtime, "device", "cuda")  # Images are batched only on a GPU.
    actual = torch_stylizer.stylize_batch(contents, STYLE, strength=0.9)
    assert batch_sizes == [4, 1, 1]  # The last pass is the astronaut's face.
    assert (
        max(map(measure_distance, expected, actual, strict=True)) < 1.5
    )  # Rounding changes a few patch choices.
    assert torch_stylizer.stylize_batch([], STYLE) == []


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_matches_fp32(stylizer, precision, device):
    content = load_example("chelsea", (192, 128))
    half = Stylizer(device=device, precision=precision).stylize(content, STYLE)
    assert measure_distance(half, stylizer.stylize(content, STYLE)) < 3


@pytest.fixture
def mock_out_of_memory(monkeypatch):
    """Makes a method run out of memory on the GPU, and returns the networks that were tried there."""
    attempts = []

    def raise_on_gpu(network, *_):
        if next(network.parameters()).is_meta:
            attempts.append(network)
            raise torch.OutOfMemoryError("CUDA out of memory")

    def patch_method(module, owner, method):
        original = getattr(owner, method)
        monkeypatch.setattr(f"{module}.select_device", lambda _: torch.device("meta"))
        monkeypatch.setattr(
            owner, method, wraps(original)(lambda *inputs: raise_on_gpu(*inputs) or original(*inputs))
        )
        return attempts

    return patch_method


def test_out_of_memory_in_a_stage_falls_back_without_moving_the_network(mock_out_of_memory):
    expected = Stylizer(BUNDLED_PATH, "cpu", precision="fp32").stylize(CONTENT, STYLE)
    stages = "encode_style", "stylize", "extract_patches", "upscale"
    for stage in stages:
        attempts = mock_out_of_memory("stylekit.runtimes.torch", PainterNetwork, stage)
    stylizer = Stylizer(BUNDLED_PATH, precision="fp32")
    for call_count in (1, 2):  # The GPU is tried again on each call.
        assert measure_distance(stylizer.stylize(CONTENT, STYLE), expected) < 0.5
        assert len(attempts) == call_count * len(stages)
    assert all(weight.is_meta for weight in attempts[0].parameters())


def test_out_of_memory_in_refinement_falls_back_without_moving_the_network(mock_out_of_memory, vgg_file):
    def run_refinement():
        return Stylizer(device="cpu", precision="fp32", vgg=vgg_file).stylize(
            CONTENT, STYLE, refine=1, stroke=2
        )

    expected, attempts = (
        run_refinement(),
        mock_out_of_memory("stylekit.inference.refinement.refiner", VGG, "forward"),
    )
    assert measure_distance(run_refinement(), expected) < 0.5
    assert len(attempts) == 1 and all(weight.is_meta for weight in attempts[0].parameters())


def test_other_gpu_error_is_not_retried():
    def raise_error(_, device):
        assert device.type == "meta"
        raise RuntimeError("an illegal instruction")

    with pytest.raises(RuntimeError, match="illegal"):
        DeviceFallback(torch.nn.Conv2d(1, 1, 1), torch.device("meta")).run_with_fallback(raise_error)


class MockGpus(TorchFunctionMode):
    """Two CUDA devices, or an MPS device. Their tensors are created on the CPU."""

    def __init__(self, monkeypatch, kind="cuda", have_kernels=True):
        super().__init__()
        self.requested_devices, self.have_kernels = [], have_kernels
        monkeypatch.setattr(torch.cuda, "is_available", lambda: kind == "cuda")
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
        for module in (torch.mps, torch.backends.mps):
            monkeypatch.setattr(module, "is_available", lambda: kind == "mps")
        for module in ("stylekit.runtimes", "stylekit.utils.devices"):
            monkeypatch.setattr(f"{module}.has_nvidia_gpu", lambda: kind == "cuda")
        log_cpu_fallback.cache_clear()

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if str(kwargs.get("device")).startswith(("cuda", "mps")):
            self.requested_devices.append(str(kwargs.pop("device")))
            if not self.have_kernels:
                raise RuntimeError("CUDA error: no kernel image is available for execution on the device")
        return func(*args, **kwargs)


def test_auto_skips_a_gpu_without_kernels(monkeypatch):
    with MockGpus(monkeypatch, have_kernels=False) as gpus:
        assert select_device("auto").type == "cpu" and gpus.requested_devices == ["cuda:0"]
        assert isinstance(Stylizer().runtime, OnnxRuntime)
        with pytest.raises(StylekitError, match="no kernel image"):
            Stylizer(device="cuda")


@pytest.mark.parametrize("cause", ["no kernel image", "built without CUDA", "torch is not installed"])
def test_auto_reports_once_why_it_does_not_use_the_gpu(cli, monkeypatch, cause):
    with MockGpus(monkeypatch, have_kernels=False):
        if cause == "built without CUDA":
            monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
            monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
        elif cause == "torch is not installed":
            monkeypatch.setattr("stylekit.runtimes.find_spec", lambda _: None)
        first, second = (cli("stylize photo.jpg style.jpg").stderr for _ in range(2))
        assert first.startswith("Note: using the CPU") and cause in first and first.count("\n") == 1
        assert second == ""
        log_cpu_fallback.cache_clear()
        assert cli("stylize photo.jpg style.jpg -q").stderr == ""


def test_mps_is_used_only_on_request(monkeypatch):
    with MockGpus(monkeypatch, "mps") as gpus:
        assert Stylizer().runtime.device == Stylizer(BUNDLED_PATH).runtime.device == "cpu"
        assert not gpus.requested_devices
        select_device("mps")
        assert gpus.requested_devices == ["mps"]


@pytest.mark.parametrize(("rank", "gpu_index"), [("1", 1), ("7", 1), ("-1", 0), ("", 0), ("x", 0)])
def test_any_local_rank_selects_an_existing_gpu(monkeypatch, rank, gpu_index):
    monkeypatch.setenv("LOCAL_RANK", rank)
    with MockGpus(monkeypatch) as gpus:
        select_device("auto")
    assert gpus.requested_devices == [f"cuda:{gpu_index}"]


class MpsConstraints(TorchDispatchMode):
    """Rejects the pooling operations that MPS does not support or computes incorrectly."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if "adaptive" in func.name() and "backward" not in func.name():
            sides = zip(args[0].shape[-2:], args[1], strict=True)
            assert all(max(pair) % min(pair) == 0 for pair in sides), "adaptive pooling must divide"
        if func is torch.ops.aten.avg_pool2d_backward.default:
            assert args[1].is_contiguous(), "pooling's gradient is wrong in the channels-last layout"
        return func(*args, **(kwargs or {}))


def test_mps_constraints_are_enforced():
    x = torch.rand(1, 3, 50, 50).contiguous(memory_format=torch.channels_last).requires_grad_()
    with MpsConstraints():
        with pytest.raises(AssertionError, match="divide"), torch.inference_mode():
            F.interpolate(x, (32, 32), mode="area")
        with pytest.raises(AssertionError, match="layout"):
            F.avg_pool2d(x, 2).sum().backward()


@pytest.mark.parametrize("architecture", ["painter", "universal", "efdm"])
def test_masks_alpha_and_backgrounds_satisfy_mps_constraints(architecture, tmp_path, vgg_file):
    logo, mask = Image.new("RGBA", (75, 53), "white"), Image.linear_gradient("L").resize((75, 53))
    logo.paste(load_example("coffee", (30, 30)), (20, 10))
    logo.paste(0, (0, 0, 9, 53))
    stylizer = Stylizer(save_untrained_model(tmp_path, architecture), "cpu", precision="fp32", vgg=vgg_file)
    with MpsConstraints():
        stylizer.stylize(logo, logo, mask=mask, region=[(mask.rotate(180), STYLE)], refine=1, stroke=3)


@RECIPES
def test_training_satisfies_mps_constraints(recipe, vgg_file):
    with MpsConstraints():
        run_train_step(recipe, vgg_file, torch.rand(2, 50, 50, 3).permute(0, 3, 1, 2))


def test_invalid_image_does_not_fail_its_batch(cli):
    load_example("chelsea", (64, 96)).save("photos/d_portrait.jpg")
    Path("photos/e_broken.jpg").write_bytes(b"no")
    Image.new("L", (96, 64), 255).save("mask.png")
    result = cli("stylize photos style.jpg --mask mask.png -qo out/", exit_code=1)
    assert result.stdout.split() == ["out/coffee__style.jpg", "out/rocket__style.jpg"]
    portrait_error, decode_error = result.stderr.splitlines()
    assert "d_portrait" in portrait_error and "e_broken" in decode_error


def test_compiled_output_matches_eager_output(cli):
    graphs = []
    cli("stylize photo.jpg style.jpg --precision fp32 -o plain.png --model", BUNDLED_PATH)
    torch.compiler.reset()
    with torch.compiler.set_stance(force_backend=lambda graph, _: graphs.append(graph) or graph):
        cli("stylize photo.jpg style.jpg --precision fp32 --compile -o compiled.png")
    assert len(graphs) > 2 and measure_distance("plain.png", "compiled.png") < 0.1


def test_missing_compiler_is_reported(cli):
    def raise_missing_compiler(*_):
        raise OSError("no compiler")

    torch.compiler.reset()
    with torch.compiler.set_stance(force_backend=raise_missing_compiler):
        assert_one_line(
            cli("stylize photo.jpg style.jpg --compile", exit_code=None), 2, "cannot compile", "no compiler"
        )
