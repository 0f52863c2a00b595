"""Sorting along the last dimension. On the CPU, NumPy's vectorized sort is many times faster than torch's."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

_CHUNK_VALUES = 1 << 16  # A chunk of rows this size stays in the CPU cache.
# torch's threads spin for some milliseconds after use, and would compete with the pool on a smaller input.
_MIN_THREADED_VALUES = 1 << 22


def sort_values(x: Tensor) -> Tensor:
    """The values in ascending order, with their gradient."""
    if x.device.type != "cpu" or torch.compiler.is_exporting():
        return x.sort().values
    if x.requires_grad and torch.is_grad_enabled():
        return x.gather(-1, argsort_values(x))
    dtype = torch.promote_types(x.dtype, torch.float32)  # NumPy has no bfloat16.
    values = x.detach().to(dtype, copy=True, memory_format=torch.contiguous_format)
    rows = values.view(-1, x.shape[-1]).numpy()
    _run_in_chunks(lambda chunk: rows[chunk].sort(), *rows.shape)
    return values.to(x.dtype)


def argsort_values(x: Tensor) -> Tensor:
    """The positions of the values in ascending order; the sort is stable."""
    x = x.detach()
    if torch.compiler.is_exporting():  # ONNX has no stable flag: its sort always keeps ties in order.
        return x.sort().indices
    if x.device.type != "cpu" or x.element_size() > 4:
        return x.argsort(stable=True)
    # Each key has a value's bits above its index, so a plain sort also orders the indices.
    length = x.shape[-1]
    bit_count = 16 if x.element_size() == 2 and length <= 1 << 16 else 32
    bits = (x.view(torch.int16) if bit_count == 16 else x.float().view(torch.int32)).reshape(-1, length)
    rows, positions = bits.contiguous().numpy(), np.arange(length, dtype=f"int{2 * bit_count}")
    order = torch.empty(rows.shape, dtype=torch.int64)
    targets = order.numpy()

    def sort_chunk(chunk: slice) -> None:
        sign = rows[chunk] >> (bit_count - 1)
        # Sign and magnitude to two's complement, which sorts in float order and makes -0 equal 0.
        keys = ((rows[chunk] & ((1 << bit_count - 1) - 1) ^ sign) - sign).astype(positions.dtype)
        keys <<= bit_count
        keys |= positions
        keys.sort()
        np.bitwise_and(keys, (1 << bit_count) - 1, out=targets[chunk])

    _run_in_chunks(sort_chunk, *rows.shape)
    return order.view(x.shape)


def _run_in_chunks(process_chunk: Callable[[slice], None], row_count: int, length: int) -> None:
    step = max(1, _CHUNK_VALUES // length)
    chunks = [slice(start, start + step) for start in range(0, row_count, step)]
    if row_count * length < _MIN_THREADED_VALUES:
        list(map(process_chunk, chunks))
    else:
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            list(pool.map(process_chunk, chunks))
