"""A script that calls the library, and prints the process state that each call changed."""

import ctypes
import gc
import json
import logging
import os
import random
import signal
import sys
import threading
import warnings
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageFile, PngImagePlugin

loaded_symbols = []
sys.addaudithook(lambda event, details: event == "ctypes.dlsym" and loaded_symbols.append(details[1]))


def capture_state():
    return {
        "environment": dict(os.environ),
        "allocator": loaded_symbols.count("mallopt"),
        "torch threads": (torch.get_num_threads(), torch.get_num_interop_threads()),
        "torch modes": (torch.is_grad_enabled(), torch.get_default_dtype(), torch.backends.cudnn.benchmark),
        "random states": (
            torch.get_rng_state().tolist(),
            random.getstate(),
            np.random.get_state()[1].tolist(),
        ),
        "warning filters": (list(warnings.filters), warnings.showwarning),
        "NumPy errors": np.geterr(),
        "logging": (logging.root.level, list(logging.root.handlers)),
        "gc": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()),
        "signal handlers": [signal.getsignal(number) for number in signal.valid_signals()],
        "Pillow's limits": (
            Image.MAX_IMAGE_PIXELS,
            ImageFile.LOAD_TRUNCATED_IMAGES,
            PngImagePlugin.MAX_TEXT_CHUNK,
            PngImagePlugin.MAX_TEXT_MEMORY,
        ),
        "Pillow's formats": (dict(Image.OPEN), dict(Image.EXTENSION)),
        "threads": [thread for thread in threading.enumerate() if not thread.daemon],
        "working directory": Path.cwd(),
        "files at home": sorted(Path.home().rglob("*")),
    }


def run_operations(vgg_file, vit_file):
    """Yield each operation's name after running it, or None to reset the baseline."""
    from stylekit import EFDMix, Stylizer, efdm  # noqa: F401
    from stylekit.models.serialization import BUNDLED_PATH

    yield "importing"
    stylizer = Stylizer(device="cpu", threads=2)
    stylizer.stylize_batch(["photo.jpg", "photo.heic"], "style.jpg")
    yield "stylizing on ONNX Runtime"
    stylizer.stylize_video("clip.gif", "style.jpg", "clip.mp4")
    stylizer.stylize_video("clip.mp4", "style.jpg", "again.webp")
    yield "video"
    Stylizer(BUNDLED_PATH, "cpu", precision="fp32", threads=2).stylize("photo.jpg", "style.jpg")
    yield "stylizing on torch"

    # The first optimizer in any process initializes torch's compiler, which is not the library's change.
    torch.optim.Adam([torch.zeros(1)])
    yield None
    Stylizer(None, "cpu", precision="fp32", vgg=vgg_file).stylize(
        "photo.jpg", "style.jpg", refine=1, stroke=2
    )
    yield "refining"
    from stylekit.config.loading import load_config

    data = {"content": "photos", "style": "styles", "crop": 32, "workers": 0}
    settings = {
        "device": "cpu",
        "vgg": vgg_file,
        "vit": vit_file,
        "data": data,
        "train": {"steps": 1, "batch_size": 1},
    }
    from stylekit.training.loop import train_model

    train_model(load_config("coco", settings), Path("run"), quiet=True)
    yield "training"


if __name__ == "__main__":
    Image.init()
    before, changes = capture_state(), {}
    for operation in run_operations(*sys.argv[1:]):
        after = capture_state()
        if operation:
            changes[operation] = {name: str(after[name]) for name in after if after[name] != before[name]}
        before = after
    if sys.platform == "linux":  # Verifies that the audit hook detects a lookup.
        getattr(ctypes.CDLL(None), "mallopt", None)
        assert "mallopt" in loaded_symbols
    print(json.dumps(changes))
