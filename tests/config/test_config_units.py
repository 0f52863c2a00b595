"""Config values that have units, and lists of values."""

from random import Random

import pytest

from stylekit.config.loading import load_config
from stylekit.config.units import parse_byte_count, parse_time
from stylekit.errors import ConfigError


@pytest.fixture
def load_line(tmp_path):
    def load_options(*lines):
        (path := tmp_path / "config.yaml").write_text("\n  ".join(["stylize:", *lines]))
        return load_config(str(path)).stylize

    return load_options


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("size: 512", 512),
        ("size: 1920X1080", "1920x1080"),
        ("size: 40.0 cm x 60 cm", "40x60cm"),
        ("start: 0:02", 2),
        ("start: 1:30", 90),
        ("start: 1:02:03.5", 3723.5),
        ("duration: 90:00", 5400),
        ("duration: 2.5", 2.5),
        ("max_bytes: 8MB", 8_000_000),
        ("max_bytes: 1.5 MiB", 1_572_864),
        ("max_bytes: 500k", 500_000),
        ("max_bytes: 1234", 1234),
        ("format: .JPG", "jpg"),
        ("faces: off", "off"),
        ("detail: [0.3, 0.30]", 0.3),
    ],
)
def test_yaml_value_is_parsed(load_line, line, expected):
    assert getattr(load_line(line), line.partition(":")[0]) == expected


@pytest.mark.parametrize(
    "line",
    [
        *(f"size: {x}" for x in ("0", "0x10", "16:9", "40cm", "4x6ft", "4cmx6in", "10.5x20", "-4x6")),
        *(f"start: {x}" for x in ("1:75", "1:2", "-0:02", "1:61:00", "1:00:00:00", "soon")),
        *(f"max_bytes: {x}" for x in ("0", "8XB", "-1MB", "8.5", "true")),
        *("fps: 1:30.5", "quality: 0", "format: doc", "detail: [0.3, 2]", "detail: []", "seed: 1.5,2"),
    ],
)
def test_invalid_value_names_its_key(load_line, line):
    with pytest.raises(ConfigError, match=rf"^stylize\.{line.partition(':')[0]}: [^\n]+$"):
        load_line(line)


@pytest.mark.parametrize(
    ("lines", "size", "dpi"),
    [
        (["size: 1920x1080"], (1920, 1080), None),
        (["size: 40x60cm"], (4724, 7087), 300),
        (["size: 400x600mm"], (4724, 7087), 300),
        (["size: 16x20in", "dpi: 150"], (2400, 3000), 150),
    ],
)
def test_shape_gives_pixels_and_resolution(load_line, lines, size, dpi):
    options = load_line(*lines)
    assert (options.exact_size, options.output_dpi, options.short_side) == (size, dpi, None)


def test_lists_become_a_sweep(load_line):
    options = load_line("seed: [1, 2]", "detail: 0.3,0.6")
    assert options.sweep == (("detail", (0.3, 0.6)), ("seed", (1, 2)))
    with pytest.raises(ConfigError, match="applies only to paint mode"):
        load_line("mode: photo", "seed: [1, 2]")


def test_times_and_byte_counts_are_exact():
    rng = Random(0)
    for _ in range(200):
        hours, minutes, centiseconds = rng.randrange(99), rng.randrange(60), rng.randrange(6000)
        expected = (360_000 * hours + 6000 * minutes + centiseconds) / 100
        assert parse_time(f"{hours}:{minutes:02}:{centiseconds / 100:05.2f}") == expected
        assert parse_byte_count(f"{centiseconds / 100}MB") == centiseconds * 10_000
