"""Benchmarks of stylekit alone: controls, sizes, many styles, shards and video."""

from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from PIL import Image, ImageOps

from benchmarks.harness import (
    LARGE,
    SMALL,
    SQUARE,
    Bench,
    format_duration,
    format_megapixels,
    format_memory,
    print_header,
    print_row,
    time_call,
    time_command,
)
from stylekit import Stylizer
from stylekit.config.schema import ModelConfig
from stylekit.models.export import export_model
from stylekit.models.registry import build_network
from stylekit.models.serialization import BUNDLED_PATH, load_model, save_model

_EXAMPLES = Path(__file__).parents[2] / "examples"
_FACE_EXAMPLES = {"No faces": "mountains", "A group": "musicians"}
_FILES = [
    (SMALL, "jpg", 9),
    (LARGE, "png", 3),
    ((8000, 6000), "jpg", 3),
    ((16320, 12240), "jpg", 3),
]  # Size, extension and repeats.


def measure_controls(bench: Bench) -> None:
    print_header("Python API", *map(format_megapixels, (SMALL, LARGE)))
    small, large = bench.create_content(SMALL), bench.create_content(LARGE)

    variants: dict[str, Callable[[Image.Image], object]] = {}
    stylizer = Stylizer(device=bench.device_name, vgg=bench.vgg_file)
    style, other = stylizer.encode(bench.largest_style), stylizer.encode(bench.create_style(1))
    # A style's patches are extracted on first use, which must not be timed.
    stylizer.stylize(large, style, blend=[(other, 0.5)])
    for key, value in {
        "seed": 0,
        "detail": 1,
        "keep_color": True,
        "stroke": 0.5,
        "mode": "photo",
        "size": 256,
    }.items():
        settings: dict[str, Any] = {key: value}
        name = f"`{key}={value!r}`" if value else "Defaults"
        variants[name] = partial(stylizer.stylize, style=style, **settings)
    masks = {content.size: Image.linear_gradient("L").resize(content.size) for content in (small, large)}
    halves = {size: mask.point(lambda x: 255 * (x > 127)) for size, mask in masks.items()}
    variants |= {
        "`blend`": partial(stylizer.stylize, style=style, blend=[(other, 0.5)]),
        "`mask`": lambda x: stylizer.stylize(x, style, mask=masks[x.size]),
        "`region`, of a gradient": lambda x: stylizer.stylize(x, style, region=[(masks[x.size], other)]),
        "`region`, of one half": lambda x: stylizer.stylize(x, style, region=[(halves[x.size], other)]),
        "`refine=3`": partial(stylizer.stylize, style=style, refine=3),
    }

    models = {"The bundled model on torch": BUNDLED_PATH}
    for architecture in ("cbam", "efdm"):  # Their weights do not affect their speed.
        save_model(
            build_network(ModelConfig(architecture)), path := bench.directory / f"{architecture}.safetensors"
        )
        models[f"A model of `{architecture}.yaml`"] = path
    for name, path in models.items():
        model = Stylizer(path, bench.device_name)
        encoded = model.encode(bench.largest_style) if model.takes_style else None
        variants[name] = partial(model.stylize, style=encoded)
    columns = [
        bench.run_interleaved({k: time_call(partial(f, image)) for k, f in variants.items()}, count, False)
        for image, count in ((small, 9), (large, 5))
    ]
    for name in variants:
        print_row(name, *(format_duration(costs[name].seconds) for costs in columns))


def measure_export(bench: Bench) -> None:
    print_header("`export --model`", "Time")
    if not bench.quick:  # No input makes it quick.
        trial = time_call(partial(export_model, load_model(), bench.directory / "export"))
        print_row("The bundled architecture", format_duration(trial().seconds))


def measure_faces(bench: Bench) -> None:
    print_header("Python API", "`faces=off`", "Default", "Ratio")
    stylizer = Stylizer(device=bench.device_name)
    style = stylizer.encode("starry-night")
    for (label, name), (size, repeats) in product(_FACE_EXAMPLES.items(), ((SMALL, 21), (LARGE, 5))):
        content = ImageOps.fit(Image.open(_EXAMPLES / f"{name}.jpg"), bench.scale_size(size))
        trials = {
            "off": time_call(partial(stylizer.stylize, content, style, faces="off")),
            "auto": time_call(partial(stylizer.stylize, content, style)),
        }
        off, auto = (cost.seconds for cost in bench.run_interleaved(trials, repeats).values())
        print_row(
            f"{label}, {format_megapixels(size)}", *map(format_duration, (off, auto)), f"{auto / off:.2f}"
        )


def measure_batch(bench: Bench) -> None:
    print_header("Python API, 512x512", "Each image")
    stylizer = Stylizer(device=bench.device_name)
    contents, style = (
        [bench.create_content(SQUARE, n) for n in range(bench.scale_count(32))],
        stylizer.encode(bench.create_style()),
    )
    trials = {
        "`stylize`, one by one": time_call(
            lambda: [stylizer.stylize(content, style) for content in contents]
        ),
        f"`stylize_batch` of {len(contents)}": time_call(lambda: stylizer.stylize_batch(contents, style)),
    }
    for name, cost in bench.run_interleaved(trials, 3).items():
        print_row(name, format_duration(cost.seconds / len(contents)))


def measure_large(bench: Bench) -> None:
    print_header("Python API", "Time")
    stylize = partial(
        Stylizer(device=bench.device_name).stylize, bench.create_content(LARGE), bench.largest_style
    )
    for name, cost in bench.run_interleaved({format_megapixels(LARGE): time_call(stylize)}, 3).items():
        print_row(name, format_duration(cost.seconds))


def measure_sizes(bench: Bench) -> None:
    print_header("Image", "One command", "Peak memory")
    for size, extension, repeats in _FILES:
        trial = time_command(
            bench.write_image(bench.create_content(size), extension),
            bench.largest_style,
            bench.create_stylekit_tool(),
        )
        cost = bench.run_interleaved({size: trial}, repeats, warm_up=False)[size]
        print_row(
            f"{format_megapixels(size)} `.{extension}`", format_duration(cost.seconds), format_memory(cost)
        )


def measure_styles(bench: Bench) -> None:
    print_header("Styles", "One command", "Peak memory")
    for count in map(bench.scale_count, (10, 100)):
        trial = time_command(
            bench.write_image(bench.create_content(SQUARE)),
            bench.write_images(bench.create_style, count),
            bench.create_stylekit_tool(),
        )
        cost = bench.run_interleaved({count: trial}, 3, warm_up=False)[count]
        print_row(str(count), format_duration(cost.seconds), format_memory(cost))


def measure_shards(bench: Bench) -> None:
    count = bench.scale_count(40)
    print_header(f"Commands, for {count} images of 512x512", "Time", "Relative to one command")
    job = partial(
        time_command,
        bench.write_images(partial(bench.create_content, SQUARE), count),
        bench.write_image(bench.create_style()),
    )
    trials = {
        "One": job(bench.create_stylekit_tool()),
        "One, `--threads 1`": job(bench.create_stylekit_tool("--threads 1")),
        "Two concurrent shards": job(*(bench.create_stylekit_tool(f"--shard {i}/2") for i in (1, 2))),
    }
    costs = bench.run_interleaved(trials, 3, warm_up=False)
    for name, cost in costs.items():
        print_row(name, format_duration(cost.seconds), f"{cost.seconds / costs['One'].seconds:.2f}")


def measure_frames(bench: Bench) -> None:
    from flicker import create_clip

    print_header("`stylize_frames`, a pan", "Each frame")
    stylizer, pan = Stylizer(device=bench.device_name), create_clip(3, count=bench.scale_count(33))
    style = stylizer.encode(bench.largest_style)

    def stylize_clip(clip: list[Image.Image]) -> None:
        deque(stylizer.stylize_frames(clip, style), maxlen=0)

    stylize_clip(pan[:2])
    for width, height in (SQUARE, (1920, 1080)):
        clip = [frame.resize(bench.scale_size((width, height))) for frame in pan]
        cost = bench.run_interleaved({width: time_call(partial(stylize_clip, clip))}, 3, warm_up=False)[width]
        print_row(f"{width}x{height}", format_duration(cost.seconds / len(clip)))


def measure_flicker(bench: Bench) -> None:
    from flicker import FRAME_COUNT, print_flicker_table

    print_flicker_table(Stylizer(device=bench.device_name), bench.scale_count(FRAME_COUNT))
