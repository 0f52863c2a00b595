"""Benchmarks against the papers' own methods, and against other tools' commands."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from benchmarks.baseline import Baseline, match_with_three_sorts, mix_with_two_sorts
from benchmarks.harness import (
    LARGE,
    SQUARE,
    Bench,
    Trial,
    format_duration,
    format_memory,
    print_header,
    print_row,
    time_call,
    time_command,
)
from stylekit import EFDMix, Stylizer, efdm
from stylekit.config.loading import load_config
from stylekit.models.efdm import EFDMNetwork
from stylekit.models.pretrained import load_pretrained
from stylekit.models.registry import build_network
from stylekit.ops.conversion import to_image, to_tensor
from stylekit.training.trainer import Trainer

_COLUMNS = "Job", "stylekit", "Compared with", "Its time", "stylekit's speed"
_PAPER = "the paper's pipeline"
_EXTRA_IMAGE_COUNT = 40


def measure_headline(bench: Bench) -> None:
    print_header(*_COLUMNS)
    stylekit_tool, content, style = (
        bench.create_stylekit_tool(),
        bench.write_image(bench.create_content(SQUARE)),
        bench.write_image(bench.create_style()),
    )
    builtin_tool, peers = bench.create_stylekit_tool(style="starry-night"), bench.peers["photo"]
    costs = bench.run_interleaved(
        {x: time_command(content, style, x) for x in (builtin_tool, stylekit_tool, *peers)}, 41
    )
    for label, tool in {"a built-in style": builtin_tool, "a style file": stylekit_tool}.items():
        _print_comparison(
            f"One command at 512x512, with {label}", {x.name: costs[x].seconds for x in (tool, *peers)}
        )

    tools, count = [stylekit_tool, *bench.peers["folder"]], bench.scale_count(_EXTRA_IMAGE_COUNT)
    jobs = {
        f"{extension} {tool.name}": (
            tool,
            [_write_contents(bench, image_count, extension) for image_count in (1, 1 + count)],
        )
        for extension in ("jpg", "png")
        for tool in tools
    }
    if pan := _write_pan_clips(bench, 4 * count):
        jobs["pan"] = stylekit_tool, pan
    trials = {
        (name, path): time_command(path, style, tool)
        for name, (tool, paths) in jobs.items()
        for path in paths
    }
    paper = _time_paper_pair(bench)
    paper()
    times = bench.run_interleaved({**trials, (_PAPER, content): paper}, 7, warm_up=False)
    marginal_seconds = {
        name: (times[name, long].seconds - times[name, short].seconds) / count
        for name, (_, (short, long)) in jobs.items()
    }
    jpegs, pngs = (
        {tool.name: marginal_seconds[f"{extension} {tool.name}"] for tool in tools}
        for extension in ("jpg", "png")
    )
    _print_comparison(
        "Each additional 512x512 JPEG of a directory", jpegs | {_PAPER: times[_PAPER, content].seconds}
    )
    _print_comparison("Each additional PNG", pngs)
    if pan:
        frame = {"stylekit": marginal_seconds["pan"] / 4, "a JPEG of a directory": jpegs["stylekit"]}
        _print_comparison("Each additional frame of a 512x512 pan, MP4 to MP4", frame)

    _compare_pair(bench)
    tools, content = [stylekit_tool, *bench.peers["large"]], bench.write_image(bench.create_content(LARGE))
    costs = bench.run_interleaved(
        {t: time_command(content, bench.largest_style, t) for t in tools}, 3, warm_up=False
    )
    names = {tool: f"{tool.name}, in {format_memory(costs[tool])}" for tool in tools}
    _print_comparison(
        f"One command at 12 MP, in {format_memory(costs[stylekit_tool])}",
        {names[t]: costs[t].seconds for t in tools},
    )


def measure_pair(bench: Bench) -> None:
    print_header(*_COLUMNS)
    _compare_pair(bench)


def measure_matching(bench: Bench) -> None:
    print_header(*_COLUMNS)
    for channels, side in [(512, 64), (64, 512)]:
        x, y = torch.randn(2, 1, bench.scale_count(channels), side, side, device=bench.device).relu()
        trials = {
            "stylekit": partial(efdm, x, y),
            "the paper's three sorts": partial(match_with_three_sorts, x, y),
        }
        _compare_trials(
            bench, f"`efdm`, {channels}x{side}x{side}", {name: time_call(f) for name, f in trials.items()}
        )

    features = torch.randn(bench.scale_count(64), 64, 56, 56, device=bench.device).relu().requires_grad_()

    def time_forward_backward(layer: Callable[[Tensor], Tensor]) -> Trial:
        return time_call(lambda: torch.autograd.grad(layer(features), features, features))

    mixers = {
        "stylekit": time_forward_backward(EFDMix(p=1)),
        "the paper's two sorts": time_forward_backward(mix_with_two_sorts),
    }
    _compare_trials(bench, "`EFDMix` and its gradient, 64x64x56x56", mixers)


def measure_training(bench: Bench) -> None:
    print_header(*_COLUMNS)
    device, batch_size = bench.device, 2 if bench.device.type == "cpu" else 8
    content, style = (
        torch.cat(
            [
                to_tensor(create_image(index).resize(bench.scale_size((256, 256))), device)
                for index in range(batch_size)
            ]
        )
        for create_image in (partial(bench.create_content, SQUARE), bench.create_style)
    )

    def time_step(name: str, **settings: str) -> Trial:
        config = load_config(
            name, {"vgg": bench.vgg_file, "loss.weights.semantic": 0, "loss.weights.painted": 0, **settings}
        )
        if isinstance(network := build_network(config.model), EFDMNetwork):
            load_pretrained(network.encoder, bench.vgg_file)
        trainer = Trainer(network, config, device)
        return time_call(
            lambda: trainer.train_step(*map(trainer.objective.extract_features, (content, style)))
        )

    paper = partial(
        Baseline(third_stage_depth=3).to(device).train_step, content.contiguous(), style.contiguous()
    )
    steps = {"stylekit": time_step("efdm.yaml", **{"model.encoder": "vgg16"}), _PAPER: time_call(paper)}
    _compare_trials(bench, f"A step of `efdm.yaml`, VGG-16, batch {batch_size}", steps)
    _compare_trials(
        bench,
        f"A step of `coco.yaml` without its ViT terms, batch {batch_size}",
        {"stylekit": time_step("coco.yaml")},
    )


def _compare_pair(bench: Bench) -> None:
    stylize = partial(
        Stylizer(device=bench.device_name).stylize, bench.create_content(SQUARE), bench.create_style()
    )
    trials = {"stylekit": time_call(stylize), _PAPER: _time_paper_pair(bench)}
    _compare_trials(bench, "A 512x512 pair with a new style, Python API", trials, repeats=11)


def _time_paper_pair(bench: Bench) -> Trial:
    paper, device, images = (
        Baseline().to(bench.device),
        bench.device,
        (bench.create_content(SQUARE), bench.create_style()),
    )

    @torch.inference_mode()
    def stylize() -> Image.Image:
        return to_image(paper(*(to_tensor(x, device).contiguous() for x in images)))

    return time_call(stylize)


def _write_contents(bench: Bench, count: int, extension: str) -> Path:
    return bench.write_images(partial(bench.create_content, SQUARE), count, extension)


def _write_pan_clips(bench: Bench, extra_count: int) -> list[Path]:
    """A short clip and one that has `extra_count` more frames, or none where video cannot run."""
    try:
        import av
        from flicker import create_clip
    except ModuleNotFoundError:
        return []
    frames, paths = create_clip(3, count=9 + extra_count), []
    for count in (9, len(frames)):
        paths.append(bench.directory / f"pan-{count}.mp4")
        with av.open(paths[-1], "w") as container:
            stream = container.add_stream("libx264", 25, {"preset": "veryfast", "crf": "18"})
            stream.codec_context.width, stream.codec_context.height = bench.scale_size(SQUARE)
            for frame in [*map(av.VideoFrame.from_image, frames[:count]), None]:
                container.mux(stream.encode(frame))
    return paths


def _compare_trials(bench: Bench, job: str, trials: dict[str, Trial], repeats: int = 3) -> None:
    _print_comparison(
        job, {name: cost.seconds for name, cost in bench.run_interleaved(trials, repeats).items()}
    )


def _print_comparison(job: str, seconds: dict[str, float]) -> None:
    """The first time is stylekit's."""
    (_, stylekit_seconds), *others = seconds.items()
    for name, peer_seconds in others:
        print_row(
            job,
            format_duration(stylekit_seconds),
            name,
            format_duration(peer_seconds),
            f"{peer_seconds / stylekit_seconds:.2f}x",
        )
    if not others:
        print_row(job, format_duration(stylekit_seconds), "", "", "")
