import random
from pathlib import Path

import pytest

from stylekit.errors import ConfigError
from stylekit.evaluation.pairs import ImageIndex, read_pairs

CONTENTS = ["cat.jpg", "my cat.jpg", "Ann's #2.png", "cafe\u0301.jpg", "v1.2.jpg", "dog.jpg", "old/dog.jpg"]
STYLES = ["sea.jpg", "red sky.png", "cat sea.jpg", "ink.jpg", "ink.png"]


@pytest.fixture
def parse_pairs(tmp_path):
    def parse_pairs(text, contents=CONTENTS, styles=STYLES):
        (file := tmp_path / "pairs.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
        indices = (
            ImageIndex(Path(root), [Path(root, name) for name in names])
            for root, names in {"photos": contents, "styles": styles}.items()
        )
        return [tuple("/".join(path.parts[1:]) for path in pair) for pair in read_pairs(file, *indices)]

    return parse_pairs


@pytest.mark.parametrize(
    ("line", "content", "style"),
    [
        ("cat sea", "cat.jpg", "sea.jpg"),
        ("  cat.jpg \t ink.png ", "cat.jpg", "ink.png"),
        ("my cat red sky", "my cat.jpg", "red sky.png"),
        ("\"my cat\" 'red sky.png'", "my cat.jpg", "red sky.png"),
        ("Ann's #2 sea", "Ann's #2.png", "sea.jpg"),
        ("cat sea  # the best # of all", "cat.jpg", "sea.jpg"),
        ("caf\xe9 sea", "cafe\u0301.jpg", "sea.jpg"),
        ("v1.2 sea", "v1.2.jpg", "sea.jpg"),
        ("old/dog sea", "old/dog.jpg", "sea.jpg"),
        ("dog.jpg sea", "dog.jpg", "sea.jpg"),
    ],
)
def test_a_line_names_a_content_and_a_style_image(parse_pairs, line, content, style):
    assert parse_pairs(line) == [(content, style)]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_file_from_any_editor_gives_each_pair_once(parse_pairs, end):
    text = end.join(["\ufeffv1.2 sea", "", "  # cat red sky", "cat sea", "v1.2.jpg sea", ""])
    assert parse_pairs(text) == [("v1.2.jpg", "sea.jpg"), ("cat.jpg", "sea.jpg")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cat sea\n\nmy cow red sky", "line 3: photos has no image named 'my cow'"),
        ("my cat blue sky # new", "line 1: styles has no image named 'blue sky'"),
        ("cat", "expected a content name and a style name"),
        ("cat ink", "could mean"),
        ("dog sea", "could mean"),
        ("# nothing\n", "names no pairs"),
        ("a " * 5000, "too long"),
        (b"\xff\xd8\xff", "cannot read"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_error_names_its_line(parse_pairs, text, message):
    with pytest.raises(ConfigError, match=message):
        parse_pairs(text)


def test_an_ambiguous_line_is_rejected_unless_a_tab_separates_the_names(parse_pairs):
    with pytest.raises(ConfigError, match="could mean"):
        parse_pairs("my cat sea", ["my.jpg", "my cat.jpg"])
    assert parse_pairs("my\tcat sea", ["my.jpg", "my cat.jpg"]) == [("my.jpg", "cat sea.jpg")]


@pytest.mark.parametrize("seed", range(5))
def test_any_full_names_are_read_back(parse_pairs, seed):
    rng = random.Random(seed)
    contents, styles = (
        [f"{n}{''.join(rng.choices('ab #.é=', k=8))}.jpg" for n in range(9)] for _ in range(2)
    )
    pairs = list(zip(contents, styles, strict=True))
    assert (
        parse_pairs("\n".join(f"{content} {style} # a note" for content, style in pairs), contents, styles)
        == pairs
    )
