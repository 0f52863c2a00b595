"""The benchmark's inputs, timers and Markdown tables."""

import json
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

import safetensors.torch
import torch
from PIL import Image, ImageOps

from benchmarks.baseline import create_vgg16_weights
from stylekit.image.arrays import Size
from stylekit.io.image.loading import load_image
from stylekit.utils.devices import select_device

SQUARE, SMALL, LARGE = (512, 512), (640, 480), (4032, 3024)
_TIME_BUDGET_SECONDS = 35  # A trial is not repeated once its runs have taken this long in total.
# A small process starts the commands, because a child's peak memory begins at its parent's.
_LAUNCHER = """
import json, resource, subprocess, sys, time
start = time.perf_counter()
children = [subprocess.Popen(line, stdout=subprocess.DEVNULL) for line in json.loads(sys.argv[1])]
failed = any([child.wait() for child in children])
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(failed)
"""


class Cost(NamedTuple):
    seconds: float
    gigabytes: float = 0  # A command's peak resident size.


type Trial = Callable[[], Cost]


class Tool(NamedTuple):
    name: str
    template: str  # A command line with {content}, {style} and {output}, which is an empty directory.


@dataclass
class Bench:
    directory: Path
    contents: Sequence[Path]
    styles: Sequence[Path]
    peers: Mapping[str, Sequence[Tool]]
    device_name: str
    quick: bool

    @property
    def device(self) -> torch.device:
        return select_device(self.device_name)

    def scale_count(self, count: int) -> int:
        return min(count, 2) if self.quick else count

    def scale_size(self, size: Size) -> Size:
        return (size[0] // 32 + 48, size[1] // 32 + 48) if self.quick else size

    def create_content(self, size: Size, index: int = 0) -> Image.Image:
        """A large image is tiled, since an enlargement would be too smooth and quick to decode."""
        image = Image.new("RGB", size := self.scale_size(size))
        tile = _create_variant(self.contents, index, min(size, (1024, 768)))
        for corner in product(range(0, image.width, tile.width), range(0, image.height, tile.height)):
            image.paste(tile, corner)
        return image

    def create_style(self, index: int = 0) -> Image.Image:
        return _create_variant(self.styles, index, self.scale_size(SQUARE))

    @cached_property
    def largest_style(self) -> Path:
        """The style with the most texture for upscaling."""
        return max(self.styles, key=lambda path: min(load_image(path).size))

    def write_images(
        self, create_image: Callable[[int], Image.Image], count: int = 1, extension: str = "jpg"
    ) -> Path:
        """Return a new directory of `count` images, named by index."""
        (directory := self.directory / str(len(list(self.directory.iterdir())))).mkdir()
        for index in range(count):
            create_image(index).save(directory / f"{index}.{extension}", quality=90)
        return directory

    def write_image(self, image: Image.Image, extension: str = "jpg") -> Path:
        return self.write_images(lambda _: image, 1, extension) / f"0.{extension}"

    @cached_property
    def vgg_file(self) -> str:
        """Random weights take the same time as real ones, and no download."""
        safetensors.torch.save_file(create_vgg16_weights(), path := self.directory / "vgg16.safetensors")
        return str(path)

    def create_stylekit_tool(self, flags: str = "", style: str = "{style}") -> Tool:
        program = f"{shlex.quote(sys.executable)} -m stylekit stylize -q --device {self.device_name}"
        return Tool("stylekit", f"{program} {{content}} {style} -o {{output}}/ {flags}")

    def run_interleaved[K](
        self, trials: Mapping[K, Trial], repeats: int, warm_up: bool = True
    ) -> dict[K, Cost]:
        """Each trial's median. Interleaving spreads any background load over all the trials."""
        for run_trial in trials.values() if warm_up else ():
            run_trial()
        costs: dict[K, list[Cost]] = {name: [] for name in trials}
        for _, name in product(range(1 if self.quick else repeats), trials):
            if sum(cost.seconds for cost in costs[name]) < _TIME_BUDGET_SECONDS:
                costs[name].append(trials[name]())
        return {name: Cost(*map(median, zip(*samples, strict=True))) for name, samples in costs.items()}


def time_call(action: Callable[[], object]) -> Trial:
    def run_trial() -> Cost:
        start = time.perf_counter()
        action()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return Cost(time.perf_counter() - start)

    return run_trial


def time_command(content: Path, style: Path, *tools: Tool) -> Trial:
    """The `tools` run concurrently, and must together write one file for each pair."""

    def run_trial() -> Cost:
        with TemporaryDirectory() as output:
            names = {"content": content, "style": style, "output": output}
            command_lines = [[word.format(**names) for word in shlex.split(tool.template)] for tool in tools]
            process = subprocess.run(
                [sys.executable, "-c", _LAUNCHER, json.dumps(command_lines)], capture_output=True
            )
            written_count, expected_count = (
                _count_files(Path(output)),
                _count_files(content) * _count_files(style),
            )
        if (
            process.returncode or written_count != expected_count
        ):  # Some tools fail immediately and still exit with 0.
            raise RuntimeError(
                f"{tools[0].name} wrote {written_count} of {expected_count} files: {process.stderr.decode()}"
            )
        seconds, peak = map(float, process.stdout.split())
        return Cost(seconds, peak * (1 if sys.platform == "darwin" else 1024) / 1e9)

    return run_trial


def print_header(*columns: str) -> None:
    print_row(*columns)
    print("|---" * len(columns) + "|")


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def format_duration(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.1f} s"


def format_memory(cost: Cost) -> str:
    return f"{cost.gigabytes:.2f} GB"


def format_megapixels(size: Size) -> str:
    count = size[0] * size[1] / 1e6
    return f"{count:.0f} MP" if count > 1 else f"{count:.1g} MP"


def _create_variant(paths: Sequence[Path], index: int, size: Size) -> Image.Image:
    """Each cycle through `paths` has a tighter crop, so that all the images differ."""
    cycle, path_index = divmod(index, len(paths))
    return ImageOps.fit(load_image(paths[path_index]).convert("RGB"), size, bleed=0.25 * cycle / (cycle + 50))


def _count_files(path: Path) -> int:
    return sum(entry.is_file() for entry in path.rglob("*")) if path.is_dir() else 1
