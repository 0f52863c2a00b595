import errno
import os

import pytest
from helpers.batch import (
    read_files,
)

from stylekit.errors import OutputExistsError, WriteError
from stylekit.io.filesystem import write_file


@pytest.mark.parametrize(
    ("error", "expected_type"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), WriteError),
        (KeyboardInterrupt(), KeyboardInterrupt),
    ],
)
def test_an_interrupted_write_keeps_the_existing_file(tmp_path, monkeypatch, error, expected_type):
    def raise_error(_):
        raise error

    (tmp_path / "out.jpg").write_text("old")
    monkeypatch.setattr(os, "fsync", raise_error)
    with pytest.raises(expected_type):
        write_file(tmp_path / "out.jpg", b"new")
    assert read_files(tmp_path) == {"out.jpg": b"old"}


def test_an_exclusive_write_does_not_replace_an_existing_file(tmp_path):
    write_file(tmp_path / "out.jpg", b"first", replace=False)
    with pytest.raises(OutputExistsError):
        write_file(tmp_path / "out.jpg", b"second", replace=False)
    assert (tmp_path / "out.jpg").read_bytes() == b"first"
