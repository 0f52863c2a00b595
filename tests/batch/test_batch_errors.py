"""Ignored files, per-job errors and stop signals."""

import errno
import os
import signal
import threading
from pathlib import Path

import pytest
from conftest import assert_one_line, load_example
from helpers.batch import (
    install_fake_stylizer,
    read_files,
    requires_posix,
    write_image,
)


@pytest.fixture(autouse=True)
def stylizer_calls(monkeypatch):
    return install_fake_stylizer(monkeypatch)


def test_other_files_are_counted_by_extension(cli):
    for name in ("a.dng", "b.DNG", "c.psd", "README", ".hidden.xmp"):
        Path("photos", name).touch()
    result = cli("stylize photos style.jpg")
    assert "photos: 2 .dng, 1 with no extension, 1 .psd\n" in result.stderr


def test_a_tiffs_other_pages_get_a_note(cli):
    load_example("rocket").save("scan.tif", append_images=[load_example("coffee")], save_all=True)
    assert "first of the 2 pages of scan.tif" in cli("stylize scan.tif style.jpg").stderr


@pytest.mark.parametrize("directory", ["photos", "styles"])
def test_an_unreadable_subdirectory_is_reported_and_other_jobs_run(cli, monkeypatch, directory):
    def scandir(path, original=os.scandir):
        if Path(path).name == "locked":
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return original(path)

    write_image(f"{directory}/locked/a.jpg")
    monkeypatch.setattr(os, "scandir", scandir)
    result = cli("stylize photos styles -q", exit_code=None)
    assert_one_line(result, 1, "locked: Permission denied")
    assert len(result.stdout.split()) == 4


def test_an_unwritable_directory_fails_before_stylizing(cli, monkeypatch, stylizer_calls):
    def open_file(path, mode="r", *rest, original=Path.open, **options):
        if "r" not in mode and path.parent.name == "locked":
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return original(path, mode, *rest, **options)

    Path("locked").mkdir()
    monkeypatch.setattr(Path, "open", open_file)
    for output in ("photos style.jpg -o locked/", "photo.jpg style.jpg -o locked/out.jpg"):
        assert_one_line(
            cli(f"stylize {output}", exit_code=None), 1, "cannot write", "locked", "Permission denied"
        )
    assert not stylizer_calls.batches


@requires_posix
@pytest.mark.parametrize("pipe", ["photos/p.jpg", "styles/p.jpg", "out/coffee__pere_tanguy.jpg"])
def test_a_pipe_in_a_directory_is_reported_and_never_opened(cli, pipe):
    Path("out").mkdir()
    os.mkfifo(pipe)
    unblock_timer = threading.Timer(10, lambda: os.close(os.open(pipe, os.O_RDWR)))  # So that a hang fails.
    unblock_timer.start()
    result = cli("stylize photos styles -qo out/ --overwrite", exit_code=None)
    unblock_timer.cancel()
    assert_one_line(result, 1, pipe, "not a regular file")
    assert len(result.stdout.split()) == 4 - pipe.startswith("out")


@requires_posix
def test_named_pipes_are_read_once(cli):
    for name in ("photo", "style"):
        os.mkfifo(pipe := Path(f"{name}_pipe"))
        threading.Thread(
            target=pipe.write_bytes, args=[Path(f"{name}.jpg").read_bytes()], daemon=True
        ).start()
    cli("stylize photo_pipe style_pipe -o a.png")
    cli("stylize photo.jpg style.jpg -o b.png")
    assert Path("a.png").read_bytes() == Path("b.png").read_bytes()


@requires_posix
@pytest.mark.parametrize(
    "arguments",
    [
        "loop.jpg style.jpg",
        "photo.jpg loop.jpg",
        "photo.jpg style.jpg -o loop.jpg",
        "photos style.jpg -o loop.jpg/",
        "photos style.jpg --mask loop.jpg",
        "photos style.jpg --mask ~no-such-user/m.png",
        "photos style.jpg --blend ~no-such-user/b.png 0.5",
    ],
)
def test_a_link_loop_or_an_unknown_user_gets_one_line(cli, arguments):
    Path("loop.jpg").symlink_to("loop.jpg")
    assert_one_line(
        cli(f"stylize {arguments}", exit_code=None), 1, "loop.jpg" if "loop" in arguments else "~no-such-user"
    )


@requires_posix
def test_a_symlink_loop_in_a_directory_fails_only_its_job(cli):
    Path("photos/loop.jpg").symlink_to("loop.jpg")
    result = cli("stylize photos style.jpg -q", exit_code=None)
    assert_one_line(result, 1, "photos/loop.jpg")
    assert len(result.stdout.split()) == 2


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (MemoryError(), "out of memory"),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried\nto allocate"), "out of memory"),
        (
            Exception("[ONNXRuntimeError] : 1 : FAIL : Failed to allocate memory for requested"),
            "out of memory",
        ),
        (IndexError("unforeseen"), "unforeseen"),
    ],
)
def test_any_failure_of_one_image_is_one_line(cli, stylizer_calls, error, message):
    def raise_error(images):
        if any(image.getpixel((0, 0)) == (7, 90, 200) for image in images):
            raise error

    write_image("photos/huge.png", 7, (96, 64))
    stylizer_calls.on_batch = raise_error
    result = cli("stylize photos style.jpg -q", exit_code=None)
    assert_one_line(result, 1, "photos/huge.png", message)
    assert result.stdout.split() == ["coffee__style.jpg", "rocket__style.jpg"]


def test_a_full_disk_is_reported_as_a_write_error(cli, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    assert (
        cli("stylize photo.jpg style.jpg -o a.png", exit_code=1).stderr
        == "Error: cannot write a.png: No space left on device\n"
    )


@requires_posix
@pytest.mark.parametrize("number", ["SIGINT", "SIGTERM", "SIGHUP"])
@pytest.mark.parametrize("arguments", ["in style.jpg", "in styles", "in/00.jpg style.jpg"])
def test_every_file_written_before_a_signal_is_printed(cli, monkeypatch, number, arguments):
    def link_and_signal(*paths, original=os.link):
        original(*paths)
        if not sent_signals:
            sent_signals.append(True)
            signal.pthread_kill(threading.main_thread().ident, getattr(signal, number))

    for index in range(40):
        write_image(f"in/{index:02}.jpg")
    sent_signals = []
    monkeypatch.setattr(os, "link", link_and_signal)
    result = cli(f"stylize {arguments} -o out/", exit_code=1)
    assert 0 < len(read_files("out")) < 40
    assert sorted(result.stdout.split()) == sorted(f"out/{name}" for name in read_files("out"))
