"""`stylize_video`'s `output` and `format` arguments."""

import errno
import io
from pathlib import Path

import pytest
from conftest import load_example
from helpers.video import list_packet_ranges, make_gray_frames, read_frame_indices, write_video

from stylekit.errors import ConfigError, ImageError, WriteError
from stylekit.io.video.formats import CLIP_OUTPUT_SUFFIXES

STYLE = load_example("night_cafe")


class UnseekableStream(io.RawIOBase):
    def __init__(self):
        self.data = b""

    def writable(self):
        return True

    def write(self, data):
        self.data += bytes(data)
        return len(data)


@pytest.fixture
def content(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_video("a.mp4", make_gray_frames(3), audio="aac")


@pytest.mark.parametrize("suffix", CLIP_OUTPUT_SUFFIXES)
def test_unseekable_stream_receives_the_same_bytes_as_a_path(stylizer, content, suffix):
    stylizer.stylize_video(content, STYLE, path := Path(f"b{suffix}"), strength=0)
    stylizer.stylize_video(content, STYLE, stream := UnseekableStream(), format=suffix[1:], strength=0)
    assert stream.data == path.read_bytes() and not stream.closed


def test_format_defaults_to_the_suffix_of_an_open_file(stylizer, content):
    with Path("b.mkv").open("wb") as file:
        stylizer.stylize_video(content.read_bytes(), STYLE, file, strength=0)
    assert b"matroska" in Path("b.mkv").read_bytes() and read_frame_indices("b.mkv") == [0, 1, 2]


def test_format_overrides_the_suffix_of_a_path(stylizer, content):
    stylizer.stylize_video(content, STYLE, "b.tmp", format=".GIF", strength=0)
    assert Path("b.tmp").read_bytes().startswith(b"GIF89a")


@pytest.mark.parametrize(
    ("output", "format_name", "message"),
    [
        (io.BytesIO(), None, "format is required"),
        (io.BytesIO(), "avi", "format is 'avi': expected one of mp4"),
        (io.StringIO(), "mp4", "type StringIO"),
        (None, "mp4", "type NoneType"),
        (io.BufferedReader(io.BytesIO()), "mp4", "read-only"),
        ("b.png", None, "no video suffix"),
        ("%d.png", "mp4", "expected 'png'"),
    ],
)
def test_invalid_output_is_refused(stylizer, content, output, format_name, message):
    with pytest.raises(ConfigError, match=message):
        stylizer.stylize_video(content, STYLE, output, format=format_name)
    assert list(Path().iterdir()) == [content]


def test_input_is_not_overwritten_through_a_file_object(stylizer, content):
    data = content.read_bytes()
    with content.open("r+b") as file, pytest.raises(ConfigError, match="is an input"):
        stylizer.stylize_video(content, STYLE, file)
    buffer = io.BytesIO(data)
    with pytest.raises(ConfigError, match="same file object"):
        stylizer.stylize_video(buffer, STYLE, buffer, format="mp4")
    assert content.read_bytes() == buffer.getvalue() == data


def test_stream_error_is_a_write_error(stylizer, content):
    class FullStream(UnseekableStream):
        def write(self, data):
            raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(WriteError, match="cannot write output: No space left"):
        stylizer.stylize_video(content, STYLE, FullStream(), format="mp4", strength=0)


@pytest.mark.usefixtures("content")
def test_truncated_input_is_written_to_the_stream_before_the_error(stylizer):
    path, output = write_video("a.mkv", options={"bf": "0"}), io.BytesIO()
    path.write_bytes(path.read_bytes()[: list_packet_ranges(path)[10][0]])
    with pytest.raises(ImageError, match=r"truncated .* the rest is in the output"):
        stylizer.stylize_video(path, STYLE, output, format="mp4", strength=0)
    Path("b.mp4").write_bytes(output.getvalue())
    assert read_frame_indices("b.mp4") == pytest.approx(range(10), abs=1)
