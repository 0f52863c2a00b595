"""A preview of every content and style pair. Only a few images are in memory at a time."""

import math
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import batched, product
from pathlib import Path
from typing import Any

from PIL import Image
from tqdm import tqdm

from stylekit.errors import ImageError, wrap_errors
from stylekit.image.sheet_layout import ContactSheet, check_cell_count
from stylekit.inference.pipeline import StylizationPipeline
from stylekit.io.filesystem import strip_common_parent
from stylekit.io.image.sources import to_source_list
from stylekit.styles import get_style, is_all_styles, list_styles
from stylekit.utils.threads import ThreadBudget

_STYLES_PER_PASS = 8

type LabeledSources = list[tuple[str, Any]]


def render_sheet(
    contents: LabeledSources,
    styles: LabeledSources,
    sweep: Mapping[str, Sequence[float]],
    create_pipeline: Callable[[Any], StylizationPipeline],
    threads: ThreadBudget,
    on_error: Callable[[ImageError], object] | None,
    progress: bool,
) -> Image.Image:
    """Each style has a cell for each content and each combination of `sweep`'s values."""
    check_cell_count(len(contents) * len(styles) * math.prod(map(len, sweep.values())))
    variants = [dict(zip(sweep, values, strict=True)) for values in product(*sweep.values())]
    sheet = ContactSheet(
        [label for label, _ in contents],
        [label for label, _ in styles],
        ["\n".join(f"{key} {value}".removesuffix(".0") for key, value in x.items()) for x in variants],
        len(list(sweep.values())[-1]) if sweep else 1,
    )
    # The preview that has the finest strokes and the greatest strength serves every variant.
    preview_options = {
        key: select(sweep[key]) for key, select in (("stroke", min), ("strength", max)) if key in sweep
    }
    messages: set[str] = set()  # Not the exceptions, whose tracebacks hold pixels.
    lock = threading.Lock()

    def try_step[T](label: str, step: Callable[[], T]) -> T | None:
        try:
            with wrap_errors(ImageError, f"use {label}"):
                return step()
        except ImageError as error:
            if not on_error:
                raise
            messages.add(str(error))
            return None

    def encode_column(column: int) -> StylizationPipeline | None:
        label, style = styles[column]
        pipeline = try_step(label, partial(create_pipeline, style))
        if pipeline and style is not None:
            sheet.set_style_swatch(column, (pipeline.look or pipeline.renderer.mix[0][0]).image)
        return pipeline

    def render_row(pipelines: dict[int, StylizationPipeline], row: int) -> None:
        label, source = contents[row]
        loader = next(iter(pipelines.values())).replace_options(**preview_options)
        content = try_step(label, partial(loader.load_content, source, as_preview=True))

        def render_cell(indices: tuple[int, int]) -> None:
            column, variant_index = indices
            pipeline = pipelines[column].replace_options(**variants[variant_index])
            if content and (results := try_step(label, partial(pipeline.stylize_images, [content]))):
                sheet.set_cell(row, column * len(variants) + variant_index, results[0])
            with lock:
                bar.update()

        threads.parallel_map(render_cell, product(pipelines, range(len(variants))))

    def render_columns(columns: tuple[int, ...]) -> None:
        encoded = zip(columns, threads.parallel_map(encode_column, columns), strict=True)
        if pipelines := {column: pipeline for column, pipeline in encoded if pipeline}:
            threads.parallel_map(partial(render_row, pipelines), range(len(contents)))

    with tqdm(
        total=len(contents) * len(styles) * len(variants),
        unit="cell",
        leave=False,
        disable=not progress or None,
    ) as bar:
        for columns in batched(range(len(styles)), _STYLES_PER_PASS, strict=False):
            render_columns(columns)
    if sheet.is_empty:
        raise ImageError("; ".join(sorted(messages)))
    if on_error:
        for message in sorted(messages):
            on_error(ImageError(message))
    return sheet.render()


def label_styles(styles: Any) -> LabeledSources:
    """`label_sources`, with "all" expanded to the built-in styles unless a file has that name."""
    if isinstance(styles, Mapping):
        return label_sources(styles, "style")
    sources, names = list[Any](), dict[int, str]()
    for source in to_source_list(styles):
        is_all = is_all_styles(source)
        for each in [style.name for style in list_styles()] if is_all else [source]:
            if isinstance(each, str) and get_style(each):  # It has no directory to compare with the paths'.
                names[len(sources)] = each
            sources.append(each)
    labeled = label_sources([None if index in names else x for index, x in enumerate(sources)], "style")
    return [(names.get(index, label), sources[index]) for index, (label, _) in enumerate(labeled)]


def label_sources(sources: Any, kind: str) -> LabeledSources:
    """Label by a mapping's keys, by the part of each path that differs, or else by number."""
    if isinstance(sources, Mapping):
        return [(str(label), source) for label, source in sources.items()]
    indexed = list(enumerate(to_source_list(sources)))
    paths = {index: Path(source) for index, source in indexed if isinstance(source, str | os.PathLike)}
    names = dict(zip(paths, strip_common_parent(list(paths.values())), strict=True))
    return [(names.get(index, f"{kind} {index + 1}"), source) for index, source in indexed]
