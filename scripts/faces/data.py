"""Load the face detector's scenes, head crops and non-face crops onto the training device."""

import json
import math
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

SCENE_SIZE = 512
CROP_SIZE = 288
CROP_CONTEXT = 2.6  # Side of a head crop, in face sizes.
CELL_SIZES = (32, 64, 128, 256)
MAX_SCENE_BOXES = 32
# Paintings have low scene weights because many of their faces are unlabeled.
SCENE_WEIGHTS = {"photos": 8.0, "people": 1.5, "paintings": 0.5, "small_paintings": 0.5}
HEAD_WEIGHTS = {"photos": 8.0, "people": 2.5, "paintings": 1.5, "small_paintings": 1.5}
NEGATIVE_COUNTS = {"photos": 10, "people": 2, "paintings": 1, "small_paintings": 0}


@dataclass
class Sample:
    """One decoded image; each crop is (pixels, sampling weight)."""

    scene: np.ndarray
    extent: tuple[float, float]
    boxes: np.ndarray
    weight: float
    heads: list[tuple[np.ndarray, float]]
    negatives: list[tuple[np.ndarray, float]]


def extract_crop(image: Image.Image, x: float, y: float, size: float) -> np.ndarray:
    """Return the CROP_SIZE crop around (x, y), reflecting the image at its borders."""
    radius = max(2, round(size * CROP_CONTEXT / 2))
    indices = []
    for center, length in ((y, image.height), (x, image.width)):
        periodic = np.arange(round(center) - radius, round(center) + radius) % (2 * length)
        indices.append(np.minimum(periodic, 2 * length - 1 - periodic))
    pixels = np.asarray(image).take(indices[0], 0).take(indices[1], 1)
    return np.asarray(Image.fromarray(pixels).resize((CROP_SIZE,) * 2, Image.Resampling.BICUBIC))


def load_sample(path: Path, label: dict) -> Sample | None:
    """Decode path and extract its crops; return None if the file is unreadable."""
    try:
        image = Image.open(path).convert("RGB")
    except OSError as error:
        print(f"Skipping {path}: {error}", file=sys.stderr)
        return None
    name, (width, height) = path.parent.name, image.size
    corners = np.array(label["faces"] + label["ignore"]).reshape(-1, 4) * (image.size * 2)
    centers = (corners[:, :2] + corners[:, 2:]) / 2
    sizes = (corners[:, 2:] - corners[:, :2]).mean(1)
    heads, negatives = [], []
    for index in range(len(label["faces"])):
        # A second face within the paste mask would be an unlabeled positive.
        overlap_count = (np.hypot(*(centers - centers[index]).T) < 1.2 * sizes[index]).sum()
        if sizes[index] >= 14 and overlap_count == 1:
            weight = HEAD_WEIGHTS[name] * min(1.0, sizes[index] / 56)
            heads.append((extract_crop(image, centers[index][0], centers[index][1], sizes[index]), weight))
    generator = random.Random(path.stem)
    for _ in range(NEGATIVE_COUNTS[name]):
        size = min(width, height) * generator.uniform(0.08, 0.36)
        center = (width * generator.uniform(0.15, 0.85), height * generator.uniform(0.15, 0.95))
        if (np.hypot(*(centers - center).T) > 1.1 * size + 0.3 * sizes).all():
            negatives.append((extract_crop(image, *center, size), 1.0))
    for left, top, right, bottom in np.array(label["negatives"]).reshape(-1, 4) * (image.size * 2):
        crop = extract_crop(image, (left + right) / 2, (top + bottom) / 2, right - left)
        negatives.append((crop, 4.0))
    # Scene coordinates are centered, and the short side spans -1..1.
    unit = min(width, height) / 2
    states = np.where(np.arange(len(sizes)) < len(label["faces"]), 1.0, -1.0)
    rows = np.column_stack([(centers - (width / 2, height / 2)) / unit, sizes / unit, states])
    boxes = np.tile(np.float32([0, 0, 1, 0]), (MAX_SCENE_BOXES, 1))
    boxes[: len(rows)] = rows[:MAX_SCENE_BOXES]
    scene = np.asarray(image.resize((SCENE_SIZE,) * 2, Image.Resampling.BILINEAR))
    extent = (width / 2 / unit, height / 2 / unit)
    return Sample(scene, extent, boxes, SCENE_WEIGHTS[name], heads, negatives)


def build_index_table(weights: list[float], device: torch.device) -> Tensor:
    """Repeat each index in proportion to its weight, so that uniform sampling is weighted."""
    counts = [math.ceil(10 * weight) for weight in weights]
    return torch.from_numpy(np.repeat(np.arange(len(weights)), counts)).to(device)


def upload_images(images: list[np.ndarray], device: torch.device) -> Tensor:
    """Return the images as one uint8 NCHW tensor on device."""
    return torch.from_numpy(np.stack(images)).to(device).permute(0, 3, 1, 2).contiguous()


class TrainingData:
    """All training images. Boxes are (x, y, size, state): 1 face, -1 ignore region, 0 unused."""

    def __init__(self, directory: Path, labels_path: Path, device: torch.device) -> None:
        labels = json.loads(labels_path.read_text())
        entries = [
            (path, labels[name][path.stem])
            for name in labels
            for path in sorted((directory / name).glob("*"))
            if path.stem in labels[name] and not labels[name][path.stem]["held_out"]
        ]
        with ThreadPoolExecutor(12) as pool:
            samples = list(filter(None, pool.map(lambda entry: load_sample(*entry), entries)))
        heads = [crop for sample in samples for crop in sample.heads]
        negatives = [crop for sample in samples for crop in sample.negatives]
        summary = f"{len(samples)} scenes, {len(heads)} heads, {len(negatives)} non-face crops"
        if not heads or not negatives:
            raise SystemExit(f"Too few images in {directory} match {labels_path}: {summary}")
        print(summary, flush=True)
        self.scenes = upload_images([sample.scene for sample in samples], device)
        self.extents = torch.tensor([sample.extent for sample in samples], device=device)
        self.boxes = torch.from_numpy(np.stack([sample.boxes for sample in samples])).to(device)
        self.scene_indices = build_index_table([sample.weight for sample in samples], device)
        self.head_indices = build_index_table([weight for _, weight in heads], device)
        self.negative_indices = len(heads) + build_index_table([w for _, w in negatives], device)
        crops = upload_images([pixels for pixels, _ in heads + negatives], device)
        # One resolution per cell size, because grid_sample does not antialias.
        self.crops = {}
        for cell_size in CELL_SIZES:
            side = min(CROP_SIZE, cell_size * 3 // 2)
            self.crops[cell_size] = torch.cat(
                [
                    functional.adaptive_avg_pool2d(chunk.float(), side).round().byte()
                    for chunk in crops.split(256)
                ]
            )
