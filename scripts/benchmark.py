"""Measures the tables of docs/performance.md, and with --write replaces them there. It needs no network.

To time another tool, give its NAME and a COMMAND with the placeholders {content} and {style} for the inputs,
and {output} for an empty output directory. The tools' runs are interleaved, and times are medians.
"""

import io
import re
import sys
import time
import traceback
from contextlib import redirect_stdout, suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import torch
from benchmarks import comparisons, features
from benchmarks.harness import Bench, Tool

from stylekit.io.image.discovery import find_images
from stylekit.utils.threads import count_usable_cores

EXAMPLES = Path(__file__).parents[1] / "examples"
CONTENTS = [EXAMPLES / f"{name}.jpg" for name in ("astronaut", "chelsea", "coffee", "mountains", "rocket")]
STYLES = sorted(set(EXAMPLES.glob("*.jpg")) - {*CONTENTS, EXAMPLES / "musicians.jpg"})
PAGE = Path(__file__).parents[1] / "docs" / "performance.md"


def measure_server(bench: Bench) -> None:
    from benchmarks import server  # It needs the `serve` extra.

    server.measure_server(bench)


DEFAULT_SECTIONS = [
    comparisons.measure_headline,
    features.measure_controls,
    features.measure_faces,
    features.measure_batch,
    features.measure_sizes,
    features.measure_styles,
    features.measure_shards,
    features.measure_frames,
    features.measure_flicker,
    comparisons.measure_matching,
    comparisons.measure_training,
    features.measure_export,
    measure_server,
]
# The headline includes a pair and a large image. These two sections time them separately, for a GPU.
SECTIONS = {
    section.__name__.removeprefix("measure_"): section
    for section in (*DEFAULT_SECTIONS, comparisons.measure_pair, features.measure_large)
}

_DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)


@click.command(help=__doc__)
@click.option("--only", type=click.Choice(list(SECTIONS)), multiple=True, help="May be repeated.")
@click.option("--photos", type=_DIRECTORY, help="[default: the examples]")
@click.option("--styles", type=_DIRECTORY, help="Large images get the largest.  [default: the examples]")
@click.option("--peer-photo", type=(str, str), multiple=True, metavar="NAME COMMAND", help="For one image.")
@click.option(
    "--peer-folder", type=(str, str), multiple=True, metavar="NAME COMMAND", help="For a directory."
)
@click.option("--peer-large", type=(str, str), multiple=True, metavar="NAME COMMAND", help="For 12 MP.")
@click.option("--device", default="auto", show_default=True)
@click.option("--quick", is_flag=True, help="A smoke test with tiny inputs; the figures are invalid.")
@click.option("--write", is_flag=True, help="Replace each measured table in docs/performance.md.")
def main(
    only: tuple[str, ...],
    photos: Path | None,
    styles: Path | None,
    device: str,
    quick: bool,
    write: bool,
    **peers: tuple[tuple[str, str], ...],
) -> None:
    if write and quick:
        raise click.UsageError("--write cannot be combined with --quick, whose figures are invalid")
    tools = {
        kind.removeprefix("peer_"): [Tool(*peer) for peer in commands] for kind, commands in peers.items()
    }
    content_paths, style_paths = (
        find_images(photos) if photos else CONTENTS,
        find_images(styles) if styles else STYLES,
    )
    failed = False
    with TemporaryDirectory() as directory:
        bench = Bench(Path(directory), content_paths, style_paths, tools, device, quick)
        _publish_block("machine", _describe_machine(bench.device) + "\n", write)
        for section in [SECTIONS[name] for name in only] or DEFAULT_SECTIONS:
            start = time.perf_counter()
            try:
                with redirect_stdout(table := io.StringIO()):
                    section(bench)
                _publish_block(section.__name__.removeprefix("measure_"), table.getvalue(), write)
            except ModuleNotFoundError as error:
                print(f"\nSkipped `{section.__name__}`, which needs {error.name}.")
            except Exception:  # Continue with the other sections.
                traceback.print_exc()
                failed = True
            click.echo(f"({section.__name__} took {time.perf_counter() - start:.0f} s)", err=True)
    sys.exit(failed)


def _publish_block(name: str, text: str, write: bool) -> None:
    """Print `text`, and with `write`, put it between the page's comments of that name."""
    print(f"\n### {name}\n\n{text}", end="", flush=True)
    if write:
        block = rf"(?s)(?<=<!-- {name} -->\n).*?(?=<!-- /{name} -->)"
        PAGE.write_text(re.sub(block, lambda _: f"\n{text}\n", PAGE.read_text("utf-8")), "utf-8")


def _describe_machine(device: torch.device) -> str:
    parts = [torch.cuda.get_device_name(device)] if device.type == "cuda" else []
    parts += [f"{count_usable_cores()} cores ({torch.backends.cpu.get_cpu_capability()})"]
    parts += [
        f"torch {torch.__version__} on {torch.get_num_threads()} threads",
    ]
    with suppress(PackageNotFoundError):
        parts.append(f"ONNX Runtime {version('onnxruntime')}")
    return ", ".join(parts)


if __name__ == "__main__":
    main()
