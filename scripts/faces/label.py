"""Label faces with the BlazeFace full-range model of mediapipe 0.10.14 (Apache-2.0), on Python 3.12.

Boxes are [left, top, right, bottom] in 0..1. A detection that a centered crop and its mirror image both
confirm is a face. Any other is an ignore region, which counts as neither a face nor background.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from mediapipe.python.solutions.face_detection import FaceDetection
from PIL import Image, ImageOps

TILE_GRIDS = {"people": (1,), "photos": (1, 2, 4)}
MIN_SCORE = 0.6  # The model returns nothing lower.
Detection = tuple[float, np.ndarray]


def detect_faces(detector: FaceDetection, image: Image.Image) -> list[Detection]:
    """Return (score, box) pairs, with boxes in pixels."""
    detections = []
    for detection in detector.process(np.asarray(image)).detections or []:
        box = detection.location_data.relative_bounding_box
        corners = np.array([box.xmin, box.ymin, box.xmin + box.width, box.ymin + box.height])
        detections.append((detection.score[0], corners * (image.size * 2)))
    return detections


def compute_overlap(first: np.ndarray, second: np.ndarray) -> float:
    """Return the intersection area divided by the smaller box's area."""
    extent = np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2])
    return extent.clip(0).prod() / min((box[2:] - box[:2]).prod() for box in (first, second))


def verify_candidate(detector: FaceDetection, image: Image.Image, box: np.ndarray) -> Detection:
    """Detect again in a centered crop and its mirror image; return the lower score and mean box."""
    radius = 2 * (box[2:] - box[:2]).max()
    center = (box[:2] + box[2:]) / 2
    window = np.concatenate([center - radius, center + radius]).round()
    crop = image.crop(tuple(window))
    matches = []
    for mirrored in (False, True):
        for score, match in detect_faces(detector, ImageOps.mirror(crop) if mirrored else crop):
            if mirrored:
                match[[0, 2]] = crop.width - match[[2, 0]]
            match += np.tile(window[:2], 2)
            if compute_overlap(match, box) > 0.6:
                matches.append((score, match))
                break
        else:
            return 0.0, box
    return min(score for score, _ in matches), np.mean([match for _, match in matches], axis=0)


def label_image(detector: FaceDetection, path: Path) -> dict[str, list[list[float]]]:
    """Search the whole image, and tiles of it for small faces."""
    image = Image.open(path).convert("RGB")
    size = np.array(image.size)
    candidates = []
    for grid in TILE_GRIDS.get(path.parent.name, (1, 2)):
        tile = np.minimum(size, size * 1.2 / grid)
        for row, column in np.ndindex(grid, grid):
            origin = ((size - tile) * (column, row) / max(grid - 1, 1)).round()
            crop = image.crop(tuple(np.concatenate([origin, origin + tile])))
            candidates += [(score, box + np.tile(origin, 2)) for score, box in detect_faces(detector, crop)]
    boxes: list[np.ndarray] = []
    label: dict[str, list[list[float]]] = {"faces": [], "ignore": [], "negatives": []}
    for _, candidate in sorted(candidates, key=lambda candidate: -candidate[0]):
        if all(compute_overlap(candidate, other) < 0.5 for other in boxes):
            score, box = verify_candidate(detector, image, candidate)
            boxes.append(box)
            label["faces" if score >= MIN_SCORE else "ignore"].append(
                (box / np.tile(size, 2)).round(4).tolist()
            )
    return label


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("directories", nargs="+", type=Path)
    arguments = parser.parse_args()
    detector = FaceDetection(min_detection_confidence=MIN_SCORE, model_selection=1)
    labels = {
        directory.name: {
            path.stem: {**label_image(detector, path), "held_out": index % 10 == 5}
            for index, path in enumerate(sorted(directory.iterdir()))
        }
        for directory in arguments.directories
    }
    arguments.output.write_text(json.dumps(labels, separators=(",", ":")))


if __name__ == "__main__":
    main()
