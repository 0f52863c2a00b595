"""The versions, devices, digests and settings needed to reproduce the scores."""

import platform
from typing import Any

import torch
from msgspec import Struct

from stylekit import __version__


class ModelRecord(Struct):
    digest: str  # Of the weights alone, so that a model and its export have the same.
    device: str
    runtime: str
    precision: str


class Settings(Struct):
    size: int
    jpeg: int | None
    held_out: bool
    pairs: str | None
    threads: int
    compile: bool
    stylize: dict[str, Any] | None  # The controls, or None if no model is run.


class Record(Struct, kw_only=True):
    version: str = __version__
    device: str  # That of the scoring networks.
    torch_version: str = str(torch.__version__)
    networks: dict[str, str]  # The scoring networks' digests.
    models: dict[str, ModelRecord]
    settings: Settings


def describe_device(device: torch.device) -> str:
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else platform.machine()
    return f"{device} ({hardware})"
