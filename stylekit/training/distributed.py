"""The processes of a run: one, or several under torchrun."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, distributed

from stylekit.errors import TrainingError, describe_error

# Clusters set some of these for other purposes. A launcher such as torchrun sets them all.
_LAUNCHER_VARIABLES = ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")


@dataclass(frozen=True)
class ProcessGroup:
    rank: int = 0
    world_size: int = 1

    def reduce_mean(self, values: Tensor) -> Tensor:
        if self.world_size > 1:
            distributed.all_reduce(values := values.cpu())
        return values / self.world_size

    def reduce_any(self, flag: bool) -> bool:
        """Also a barrier. It runs on the CPU, so it does not synchronize with the GPU."""
        return bool(self.reduce_mean(torch.tensor(float(flag))) > 0)


def is_first_rank() -> bool:
    return not _is_distributed_launch() or os.environ["RANK"] == "0"


@contextmanager
def join_process_group(device: torch.device) -> Iterator[ProcessGroup]:
    if not _is_distributed_launch():
        yield ProcessGroup()
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    try:
        distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    except (RuntimeError, ValueError) as error:
        raise TrainingError(
            f"cannot join the process group of WORLD_SIZE={os.environ['WORLD_SIZE']}: {describe_error(error)}"
        ) from error
    try:
        yield ProcessGroup(distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()


def _is_distributed_launch() -> bool:
    return all(map(os.environ.get, _LAUNCHER_VARIABLES)) and os.environ["WORLD_SIZE"] != "1"
