"""Rebuilds the built-in styles and their index.

    python scripts/build_styles.py DIR [DIR ...]

The directories contain the scans that styles/scans.toml lists, at 1,200 pixels on the long side.
"""

import argparse
import json
from pathlib import Path

import msgspec
import numpy as np
from PIL import Image, ImageOps
from styles import drawing

from stylekit.styles import INDEX_PATH, STYLE_DIRECTORY, STYLE_SUFFIX

SCANS_PATH = Path(__file__).parent / "styles" / "scans.toml"
SUBJECT_PATH = Path(__file__).parents[1] / "examples" / "coffee.jpg"
WEBP_QUALITY = 85
SCAN_CREDIT = "Public domain; scan from Wikimedia Commons"
DRAWING_CREDIT = "MIT license; generated from a CC0 photo by Rachel Michetti"
DRAWINGS = {
    "ink": ("Brush and ink", drawing.draw_ink),
    "mosaic": ("Mosaic", drawing.draw_mosaic),
    "pencil": ("Pencil hatching", drawing.draw_pencil),
    "stained-glass": ("Stained glass", drawing.draw_stained_glass),
}


class Scan(msgspec.Struct, forbid_unknown_fields=True):
    source: str
    title: str
    artist: str
    year: str
    crop: tuple[float, float, float, float] = 0, 0, 1, 1
    autocontrast: bool = False
    gamma: float = 1


def prepare_scan(scan: Scan, path: Path) -> Image.Image:
    image = Image.open(path).convert("RGB")
    left, top, right, bottom = scan.crop
    image = image.crop((left * image.width, top * image.height, right * image.width, bottom * image.height))
    if scan.autocontrast:
        image = ImageOps.autocontrast(image, cutoff=0.3, preserve_tone=True)
    return image.point(lambda value: round(255 * (value / 255) ** scan.gamma))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directories", type=Path, nargs="+", metavar="DIR")
    paths = {path.stem: path for directory in parser.parse_args().directories for path in directory.iterdir()}
    images, index = {}, {}
    for name, scan in msgspec.toml.decode(SCANS_PATH.read_bytes(), type=dict[str, Scan]).items():
        if scan.source not in paths:
            parser.error(f"no DIR contains an image named {scan.source}")
        images[name] = prepare_scan(scan, paths[scan.source])
        index[name] = {"title": scan.title, "artist": scan.artist, "year": scan.year, "credit": SCAN_CREDIT}
    for name, (title, draw) in DRAWINGS.items():
        images[name] = draw(Image.open(SUBJECT_PATH), np.random.default_rng(0))
        index[name] = {"title": title, "artist": "stylekit", "year": "", "credit": DRAWING_CREDIT}

    for name, image in images.items():
        image.save(STYLE_DIRECTORY / f"{name}{STYLE_SUFFIX}", quality=WEBP_QUALITY)
    INDEX_PATH.write_text(json.dumps(index, indent=2, ensure_ascii=False) + "\n", "utf-8")
    for path in STYLE_DIRECTORY.glob(f"*{STYLE_SUFFIX}"):
        if path.stem not in images:
            path.unlink()


if __name__ == "__main__":
    main()
