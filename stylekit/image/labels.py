"""Drawing file names as text labels, in any script."""

import unicodedata
from contextlib import suppress
from functools import cache

from PIL import ImageDraw, ImageFont

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

_FONT_SIZE = 15
_MAX_LENGTH = 200  # Characters. No cell is wide enough for more.
# Pillow's default font covers little beyond ASCII. It searches the system font directories for these.
_SYSTEM_FONTS = (
    "DejaVuSans.ttf", "NotoSansCJK-Regular.ttc", "Arial Unicode.ttf",
    "segoeui.ttf", "msyh.ttc", "malgun.ttf", "Nirmala.ttf",
)  # fmt: skip


def draw_label(
    draw: ImageDraw.ImageDraw, position: tuple[int, int], text: str, max_width: int, color: str
) -> None:
    """Draw one line. Overlong text is elided in the middle, since file names differ at their ends."""
    text, font = select_font(text)
    truncated, end_length = text, min(len(text), _MAX_LENGTH) // 2
    while end_length and font.getlength(truncated) > max_width:
        truncated, end_length = (
            f"{text[:end_length]}...{text[-end_length:]}",
            end_length - 1 - end_length // 16,
        )
    draw.text(position, truncated, color, font)


def select_font(text: str) -> tuple[str, Font]:
    """Return `text` and the font that covers most of it. Escape missing glyphs, so names stay distinct."""
    text = unicodedata.normalize("NFC", text)
    names = [None] if text.isascii() else [None, *_SYSTEM_FONTS]
    name = max(names, key=lambda name: sum(_has_glyph(name, character) for character in text))
    return "".join(
        c if _has_glyph(name, c) else c.encode("unicode_escape").decode() for c in text
    ), _load_font(name)


@cache
def _load_font(name: str | None) -> Font:
    if name:
        with suppress(OSError):
            return ImageFont.truetype(name, _FONT_SIZE)
    return ImageFont.load_default(_FONT_SIZE)


@cache
def _has_glyph(name: str | None, character: str) -> bool:
    """A font renders every missing character as the same placeholder glyph."""
    if character.isascii() or not character.isprintable():
        return character.isprintable()
    glyph, missing_glyph = (_load_font(name).getmask(text) for text in (character, "\U0010ffff"))
    return bytes(glyph) != bytes(missing_glyph)
