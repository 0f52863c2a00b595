"""The bundled detector's recall by face size and skin tone, and its false alarms, against a labels file."""

import argparse
import json
import math
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image
from skimage.color import rgb2lab

from stylekit.inference.face_detection import Face, detect_faces
from stylekit.models.spec import WORKING_SIDE


def to_face(box: list[float], image: Image.Image) -> Face:
    left, top, right, bottom = np.array(box) * (image.size * 2)
    return Face((left + right) / 2, (top + bottom) / 2, (right - left + bottom - top) / 2, 1)


def is_match(actual: Face, expected: Face) -> bool:
    return (
        math.dist(actual[:2], expected[:2]) < 0.4 * expected.size and 0.55 < actual.size / expected.size < 1.8
    )


def classify_face(face: Face, image: Image.Image) -> list[str]:
    """Tone is the individual typology angle of the cheeks and nose, so lighting affects it too."""
    size = face.size * WORKING_SIDE / min(image.size)
    center = np.asarray(image.crop(face.get_box((-0.25, -0.1, 0.25, 0.15))))
    lightness, red, yellow = np.median(rgb2lab(center).reshape(-1, 3), 0)
    angle = math.degrees(math.atan2(lightness - 50, max(yellow, 1)))
    tone = "light" if angle > 41 else "medium" if angle > -30 else "dark"
    return [
        "all",
        "size "
        + (
            "under 32"
            if size < 32
            else "32 to 64"
            if size < 64
            else "64 to 128"
            if size < 128
            else "over 128"
        ),
        "tone " + ("gray" if math.hypot(red, yellow) < 3 else tone),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("labels", type=Path)
    parser.add_argument("--held-out", action="store_true", help="only the images that training skips")
    arguments = parser.parse_args()
    outcomes, image_count, unmatched_count = defaultdict[str, list[bool]](list), 0, 0
    for name, labels in json.loads(arguments.labels.read_text()).items():
        for path in sorted((arguments.data_directory / name).iterdir()):
            label = labels.get(path.stem)
            if not label or (arguments.held_out and not label["held_out"]):
                continue
            image = Image.open(path).convert("RGB")
            found, faces = detect_faces(image), [to_face(box, image) for box in label["faces"]]
            for face in faces:
                for category in classify_face(face, image):
                    outcomes[category].append(any(is_match(actual, face) for actual in found))
            known = faces + [to_face(box, image) for box in label["ignore"]]
            unmatched_count += sum(not any(is_match(actual, face) for face in known) for actual in found)
            image_count += 1
    for category, hits in sorted(outcomes.items()):
        print(f"{category}: {sum(hits)} of {len(hits)}")
    print(f"unlabeled detections: {unmatched_count} in {image_count} images")


if __name__ == "__main__":
    main()
