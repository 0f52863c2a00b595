"""The face detector, on ONNX Runtime. `scripts/faces/` trains it."""

import math
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from stylekit.image.alpha import flatten_alpha
from stylekit.image.arrays import FloatBox, scale_size, to_planes
from stylekit.utils.onnx_runtime import onnxruntime

DETECTOR_PATH = Path(__file__).parents[1] / "assets" / "faces" / "detector.onnx"
OUTPUT_STRIDE, REFERENCE_SIZE = 8, 32  # The network predicts log(size / REFERENCE_SIZE) for each cell.
MIN_SCORE = 0.6
_INPUT_STRIDE = 32
_SHORT_SIDE, _MAX_PIXELS = 512, 1 << 20
# Each pass has a reduction factor, and the range of face sizes that it reports, in its own pixels.
_PASSES = (1, 15, 180), (3, 30, 110), (6, 25, 230)
_MIN_CELL_SCORE = 0.3  # Cells above this vote on a face's position and size.
_MIN_CANDIDATE_SCORE, _CERTAIN_SCORE = 0.4, 0.9
_RESCORE_SIDE, _RESCORE_CENTER, _RESCORE_LUMA = 96, slice(32, 64), 0.45
_MIN_SOURCE_SIZE = 13  # In the image's own pixels. A smaller face has no features to keep.
_MAX_FACES = 200


class Face(NamedTuple):
    """A square from the eyebrows to the chin: its center and its side, in pixels."""

    x: float
    y: float
    size: float
    score: float

    def get_box(self, extent: FloatBox) -> FloatBox:
        """`extent` is in face sizes from the center."""
        left, top, right, bottom = (self[axis % 2] + self.size * offset for axis, offset in enumerate(extent))
        return left, top, right, bottom


def detect_faces(image: Image.Image, min_score: float = MIN_SCORE, large_only: bool = False) -> list[Face]:
    """The faces in `image`, in descending order of score. `large_only` skips the finest, slowest pass."""
    scale = min(_SHORT_SIDE / min(image.size), (_MAX_PIXELS / (image.width * image.height)) ** 0.5, 2)
    if min(size := scale_size(image.size, scale)) < _INPUT_STRIDE:
        return []
    if image.mode != "RGB":
        image = flatten_alpha(image)
    resized = image if size == image.size else image.resize(size, Image.Resampling.BILINEAR, reducing_gap=2)
    cells = []
    for factor, min_size, max_size in _PASSES[large_only:]:
        found = _predict_cells(resized.reduce(factor) if factor > 1 else resized)
        found = found[(found[:, 2] >= min_size) & (found[:, 2] <= max_size)]
        cells.append(found * [factor / scale, factor / scale, factor / scale, 1])
    candidates = merge_cells(np.concatenate(cells), _MIN_CANDIDATE_SCORE)
    candidates = [face for face in candidates if face.size >= _MIN_SOURCE_SIZE]
    faces = (face if face.score >= _CERTAIN_SCORE else _rescore_face(image, face) for face in candidates)
    return sorted((face for face in faces if face.score >= min_score), key=lambda face: -face.score)


def merge_cells(cells: np.ndarray, min_score: float) -> list[Face]:
    """Non-maximum suppression of rows of (x, y, size, score). Averaging steadies a box between frames."""
    faces: list[Face] = []
    cells = cells[np.argsort(-cells[:, 3], kind="stable")]
    while len(cells) and cells[0, 3] >= min_score and len(faces) < _MAX_FACES:
        x, y, size, score = cells[0]
        distances = np.hypot(cells[:, 0] - x, cells[:, 1] - y)
        is_same = distances < 0.5 * np.maximum(size, cells[:, 2])
        voters = cells[is_same & (np.abs(np.log(cells[:, 2] / size)) < 0.4)]
        x, y, size = np.average(voters[:, :3], 0, voters[:, 3] ** 2).tolist()
        faces.append(Face(x, y, size, float(score)))
        cells = cells[~is_same]
    return faces


def _rescore_face(image: Image.Image, face: Face) -> Face:
    """Average in the score of a mirrored crop at the network's best scale, which most false alarms fail."""
    left, top, right, bottom = map(round, face.get_box((-1.1, -1.1, 1.1, 1.1)))
    crop = image.crop((left, top, right + 1, bottom + 1)).resize(
        (_RESCORE_SIDE,) * 2, Image.Resampling.BILINEAR
    )
    luma = np.asarray(crop.convert("L"))[_RESCORE_CENTER, _RESCORE_CENTER].mean() / 255
    gamma = min(1, math.log(_RESCORE_LUMA) / math.log(min(max(luma, 0.05), 0.9)))  # Lifts a dark face.
    table = (255 * np.linspace(0, 1, 256) ** gamma).round().astype(int).tolist()
    cells = _predict_cells(ImageOps.mirror(crop).point(3 * table))
    is_centered = np.abs(cells[:, :2] / _RESCORE_SIDE - 0.5).max(1) < 0.12
    return face._replace(score=(face.score + float(cells[is_centered, 3].max(initial=0.15))) / 2)


def _predict_cells(image: Image.Image) -> np.ndarray:
    padded = image
    if image.width % _INPUT_STRIDE or image.height % _INPUT_STRIDE:
        padded = Image.new("RGB", [side + -side % _INPUT_STRIDE for side in image.size], "gray")
        padded.paste(image)
    logits, x_offsets, y_offsets, log_sizes = _load_detector().run(None, {"image": to_planes(padded)})[0][0]
    scores = 1 / (1 + np.exp(-logits.clip(-30, 30)))
    cells = rows, columns = np.nonzero(scores > _MIN_CELL_SCORE)
    sizes = REFERENCE_SIZE * np.exp(log_sizes[cells])
    x = (columns + 0.5) * OUTPUT_STRIDE + x_offsets[cells] * sizes
    y = (rows + 0.5) * OUTPUT_STRIDE + y_offsets[cells] * sizes
    return np.stack([x, y, sizes, scores[cells]], 1)[
        (x > 0) & (x < image.width) & (y > 0) & (y < image.height)
    ]


@cache
def _load_detector() -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # With no thread pool, the session also survives a fork.
    options.enable_mem_pattern = False  # It would keep a plan, and its memory, for every input size.
    return onnxruntime.InferenceSession(DETECTOR_PATH.read_bytes(), options, ["CPUExecutionProvider"])
