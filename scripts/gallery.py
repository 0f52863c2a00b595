"""Regenerates the README's gallery and the manual's example images, with the bundled model.

python scripts/gallery.py [gallery|controls|photo|faces|styles ...]
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont, ImageOps

from stylekit import Stylizer, save
from stylekit.styles import resolve_style

ROOT = Path(__file__).parents[1]
OUTPUT_DIRECTORY = ROOT / "docs" / "pictures"
GAP, CAPTION_HEIGHT = 6, 28
GALLERY_STYLES = "starry-night", "waterfall", "ink", "stained-glass"


def load_example(name: str) -> Image.Image:
    return Image.open(ROOT / "examples" / f"{name}.jpg")


def save_grid(
    name: str, rows: Sequence[Sequence[Image.Image]], cell_size: tuple[int, int], captions: Sequence[str] = ()
) -> None:
    width, height = cell_size[0] + GAP, cell_size[1] + GAP
    grid = Image.new(
        "RGB",
        (width * len(rows[0]) - GAP, height * len(rows) + (CAPTION_HEIGHT if captions else -GAP)),
        "white",
    )
    for y, row in enumerate(rows):
        for x, image in enumerate(row):
            grid.paste(ImageOps.fit(image, cell_size, Image.Resampling.LANCZOS), (x * width, y * height))
    for x, caption in enumerate(captions):
        position = (x * width + cell_size[0] / 2, height * len(rows) + CAPTION_HEIGHT / 2 - 2)
        ImageDraw.Draw(grid).text(position, caption, "black", ImageFont.load_default(17), anchor="mm")
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    grid.save(OUTPUT_DIRECTORY / f"{name}.jpg", quality=85)


def render_gallery(stylizer: Stylizer) -> None:
    """A portrait, a group, a landscape, and a 1:1 crop of that landscape at a high resolution."""
    styles = [Image.open(resolve_style(name)) for name in GALLERY_STYLES]
    portrait, landscape, cell_size = (
        load_example("astronaut").crop((60, 0, 400, 340)),
        load_example("mountains"),
        (340, 300),
    )
    rows = [
        [content, *(stylizer.stylize(content, style) for style in styles)]
        for content in (portrait, load_example("musicians").crop((300, 20, 1024, 660)), landscape)
    ]
    enlargements = [stylizer.stylize(landscape, style, size=2000) for style in styles]
    label = Image.new("RGB", cell_size, "white")
    text = "The landscape at\n2,666 x 2,000 pixels,\nseen at 100%"
    ImageDraw.Draw(label).text((170, 150), text, "black", ImageFont.load_default(24), "mm", align="center")
    crops = [
        label,
        *(image.crop((1130, 430, 1130 + cell_size[0], 430 + cell_size[1])) for image in enlargements),
    ]
    save_grid(
        "gallery",
        [[Image.new("RGB", (1, 1), "white"), *styles], *rows, crops],
        cell_size,
        ("", *GALLERY_STYLES),
    )


def render_controls(stylizer: Stylizer) -> None:
    content, style, other = (
        load_example("coffee"),
        load_example("church_at_auvers"),
        load_example("cafe_terrace"),
    )
    cup_mask = Image.new("L", content.size)
    ImageDraw.Draw(cup_mask).ellipse((70, 10, 490, 395), 255)
    variants: dict[str, dict[str, dict[str, Any]]] = {
        "strength": {f"--strength {value}": {"strength": value} for value in (0, 0.5, 1)},
        "detail": {f"--detail {value}": {"detail": value} for value in (0, 0.56, 1)},
        "seed": {f"--seed {value}": {"seed": value} for value in (0, 1, 2)},
        "stroke": {f"--stroke {value}": {"stroke": value} for value in (0.5, 1, 2)},
        "keep-color": {"the photo": {"strength": 0}, "default": {}, "--keep-color": {"keep_color": True}},
        "blend": {
            f"--blend cafe_terrace.jpg {weight}": {"blend": [(other, weight)]} for weight in (0, 0.5, 1)
        },
        "matcher": {f"--matcher {name}": {"matcher": name} for name in ("efdm", "adain", "adamean")},
        "refine": {f"--refine {steps}": {"refine": steps} for steps in (0, 10, 30)},
        "size": {f"--size {side}": {"size": side} for side in (150, 400, 1600)},
    }
    for name, options in variants.items():
        save_grid(
            name,
            [[stylizer.stylize(content, style, **controls) for controls in options.values()]],
            (420, 280),
            list(options),
        )
    masked = [
        cup_mask,
        stylizer.stylize(content, style, mask=cup_mask),
        stylizer.stylize(content, style, region=[(cup_mask, other)]),
    ]
    save_grid(
        "mask", [masked], (420, 280), ["cup.png", "--mask cup.png", "--region cup.png cafe_terrace.jpg"]
    )


def render_photo_mode(stylizer: Stylizer) -> None:
    styles = [load_example(name) for name in ("coffee", "cafe_terrace", "church_at_auvers")]
    rows = [[Image.new("RGB", (1, 1), "white"), *styles]]
    for content in map(load_example, ("astronaut", "chelsea", "rocket")):
        rows.append([content, *(stylizer.stylize(content, style, mode="photo") for style in styles)])
    save_grid("photo", rows, (280, 280))


def render_faces(stylizer: Stylizer) -> None:
    content = load_example("musicians")
    row = [stylizer.stylize(content, "starry-night", faces="off"), stylizer.stylize(content, "starry-night")]
    save_grid("faces", [row], (630, 420), ["--faces off", "default"])


def render_style_sheet(stylizer: Stylizer) -> None:
    """The contact sheet of every built-in style, reduced to under 700 kB."""
    sheet = stylizer.sheet([ROOT / "examples" / "astronaut.jpg"], "all")
    sheet.thumbnail((1800, 1800), Image.Resampling.LANCZOS)
    save(sheet, OUTPUT_DIRECTORY / "styles.jpg", max_bytes=690_000)


def main() -> None:
    renderers = {
        "gallery": render_gallery,
        "controls": render_controls,
        "photo": render_photo_mode,
        "faces": render_faces,
        "styles": render_style_sheet,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("groups", nargs="*", choices=renderers, help="by default, all")
    groups, stylizer = parser.parse_args().groups or renderers, Stylizer()
    for group in groups:
        renderers[group](stylizer)


if __name__ == "__main__":
    main()
