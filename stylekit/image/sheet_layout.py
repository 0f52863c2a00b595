"""Contact sheet layout: a grid of thumbnails, each labeled with its content and style names."""

import math
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageOps

from stylekit.errors import ConfigError
from stylekit.image.alpha import flatten_alpha
from stylekit.image.arrays import scale_size
from stylekit.image.labels import draw_label

_MAX_CELL_COUNT = 1000
_MAX_CELL_SIDE, _MIN_CELL_WIDTH = 512, 150
_MAX_TOTAL_PIXELS = 24_000_000  # Cells shrink so that together they stay within this.
_MAX_STYLE_COLUMNS = 16  # Up to this many styles, each column shows a single style.
_MAX_GROUP_COLUMNS = 8  # Up to this many values of a control, each column shows a single value.
_GAP, _LINE_HEIGHT = 12, 20
_SWATCH_SIDE = 2 * _LINE_HEIGHT


def check_cell_count(cell_count: int) -> None:
    if not 0 < cell_count <= _MAX_CELL_COUNT:
        raise ConfigError(f"a contact sheet holds from 1 to {_MAX_CELL_COUNT:,} pairings, not {cell_count:,}")


class ContactSheet:
    """Different cells may be set concurrently.

    Each style has a column for each of `variant_names`. Each `group_size` consecutive variants share a row.
    """

    def __init__(
        self,
        content_names: Sequence[str],
        style_names: Sequence[str],
        variant_names: Sequence[str] = ("",),
        group_size: int = 1,
    ) -> None:
        self._content_names, self._style_names, self._variant_names = (
            content_names,
            style_names,
            variant_names,
        )
        self._cells_per_content, self._group_size = len(style_names) * len(variant_names), group_size
        self._cell_count = len(content_names) * self._cells_per_content
        check_cell_count(self._cell_count)
        self._cell_side = min(_MAX_CELL_SIDE, math.isqrt(_MAX_TOTAL_PIXELS // self._cell_count))
        self._cells: dict[int, Image.Image] = {}
        self._swatches: dict[int, Image.Image] = {}

    @property
    def is_empty(self) -> bool:
        return not self._cells

    def set_cell(self, content_index: int, column: int, image: Image.Image) -> None:
        size = scale_size(image.size, min(1, self._cell_side / max(image.size)))
        self._cells[content_index * self._cells_per_content + column] = flatten_alpha(
            image.resize(size, Image.Resampling.LANCZOS)
        )

    def set_style_swatch(self, style_index: int, image: Image.Image) -> None:
        self._swatches[style_index] = flatten_alpha(
            ImageOps.fit(image, (_SWATCH_SIDE, _SWATCH_SIDE), Image.Resampling.BOX)
        )

    def render(self) -> Image.Image:
        width = max(_MIN_CELL_WIDTH, *(cell.width for cell in self._cells.values()))
        height = max(cell.height for cell in self._cells.values())
        variant_height = _LINE_HEIGHT * len(self._variant_names[0].splitlines())
        column_pitch, row_pitch, column_count = (
            width + _GAP,
            height + _GAP // 2 + variant_height + _SWATCH_SIDE + _GAP,
            self._get_column_count(),
        )
        sheet = Image.new(
            "RGB",
            (_GAP + column_count * column_pitch, _GAP + -(-self._cell_count // column_count) * row_pitch),
            "white",
        )
        draw = ImageDraw.Draw(sheet)
        for index in range(self._cell_count):
            left, top = _GAP + index % column_count * column_pitch, _GAP + index // column_count * row_pitch
            if cell := self._cells.get(index):
                sheet.paste(cell, (left, top + height - cell.height))
            else:
                draw.rectangle((left, top, left + width - 1, top + height - 1), "#eee")
                draw_label(
                    draw, (left + _GAP, top + max(0, height - _LINE_HEIGHT) // 2), "failed", width, "#a00"
                )
            content_index, column = divmod(index, self._cells_per_content)
            style_index, variant_index = divmod(column, len(self._variant_names))
            indent, label_top = 0, top + height + _GAP // 2 + variant_height
            for line_index, line in enumerate(self._variant_names[variant_index].splitlines()):
                draw_label(
                    draw, (left, label_top - variant_height + line_index * _LINE_HEIGHT), line, width, "black"
                )
            if swatch := self._swatches.get(style_index):
                sheet.paste(swatch, (left, label_top))
                indent = _SWATCH_SIDE + _GAP // 2
            draw_label(
                draw, (left + indent, label_top), self._style_names[style_index], width - indent, "black"
            )
            draw_label(
                draw,
                (left + indent, label_top + _LINE_HEIGHT),
                self._content_names[content_index],
                width - indent,
                "#666",
            )
        return sheet

    def _get_column_count(self) -> int:
        square_side, style_count = math.ceil(math.sqrt(self._cell_count)), self._cells_per_content
        if 1 < self._group_size <= _MAX_GROUP_COLUMNS:
            return self._group_size * max(1, square_side // self._group_size)
        if len(self._content_names) == 1 or style_count > _MAX_STYLE_COLUMNS:
            return square_side
        return style_count * max(1, square_side // style_count)
