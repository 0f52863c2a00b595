"""Imports cv2 and restores the environment variables that it changes, which child processes would inherit."""

import os

_saved_variables = {name: os.environ.get(name) for name in ("LD_LIBRARY_PATH", "PATH")}

import cv2  # noqa: E402

for _name, _value in _saved_variables.items():
    if _value is None:
        os.environ.pop(_name, None)
    else:
        os.environ[_name] = _value

__all__ = ["cv2"]
