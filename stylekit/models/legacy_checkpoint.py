"""Reading a state dict in the format of torch before 1.6, which `torch.load` refuses under `weights_only`.

The file is five pickles (magic number, protocol version, system information, state dict, storage keys), then
each storage as an int64 element count and little-endian data. Every global in the pickles resolves to one of
the inert records below, so neither pickled code nor torch runs during unpickling.
"""

import pickle
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any, BinaryIO

import torch
from torch import Tensor

_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
_DTYPES = {
    "Double": torch.float64,
    "Float": torch.float32,
    "Half": torch.float16,
    "BFloat16": torch.bfloat16,
    "Long": torch.int64,
    "Int": torch.int32,
    "Short": torch.int16,
    "Char": torch.int8,
    "Byte": torch.uint8,
    "Bool": torch.bool,
}
_TENSOR_CONSTRUCTORS = {
    "torch._utils._rebuild_tensor",
    "torch._utils._rebuild_tensor_v2",
    "torch._utils._rebuild_parameter",
    "torch.nn.parameter.Parameter",
    *(f"{module}.{name}Tensor" for module in ("torch", "torch.cuda") for name in _DTYPES),
}


@dataclass(frozen=True)
class _StorageRecord:
    key: str
    offset: int  # Before torch 0.4, a storage could be a view of another.


class _TensorRecord:
    """`arguments` starts with (storage, offset, shape, strides) or, for a parameter, with its tensor."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.arguments = state

    def build_tensor(self, storages: dict[str, Tensor]) -> Tensor:
        if isinstance(self.arguments[0], _TensorRecord):
            return self.arguments[0].build_tensor(storages)
        storage, offset, shape, strides = self.arguments[:4]
        return storages[storage.key].as_strided(shape, strides, storage.offset + offset)  # Checks the bounds.


class _RestrictedUnpickler(pickle.Unpickler):
    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file, encoding="utf-8")
        self.storage_dtypes: dict[str, torch.dtype] = {}

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module in ("torch", "torch.cuda") and name.endswith("Storage"):
            return _DTYPES[name.removesuffix("Storage")]
        if f"{module}.{name}" in _TENSOR_CONSTRUCTORS:
            # A new subclass each time, because a pickle can set attributes on any class that it is given.
            return type(name, (_TensorRecord,), {})
        raise pickle.UnpicklingError(f"the global {module}.{name} is not allowed")

    def persistent_load(self, identifier: Any) -> _StorageRecord:
        _, dtype, key, _, _, view = identifier
        self.storage_dtypes[key] = dtype
        return _StorageRecord(key, view[1] if view else 0)


def read_legacy_checkpoint(file: BinaryIO) -> dict[str, Tensor]:
    if _RestrictedUnpickler(file).load() != _MAGIC_NUMBER:
        raise pickle.UnpicklingError("wrong magic number")
    for _ in ("protocol version", "system information"):
        _RestrictedUnpickler(file).load()
    records = (unpickler := _RestrictedUnpickler(file)).load()
    keys = _RestrictedUnpickler(file).load()
    storages = {key: _read_storage(file, unpickler.storage_dtypes[key]) for key in keys}
    return {name: record.build_tensor(storages) for name, record in records.items()}


def _read_storage(file: BinaryIO, dtype: torch.dtype) -> Tensor:
    byte_count = int.from_bytes(file.read(8), "little") * dtype.itemsize
    if len(data := bytearray(file.read(byte_count))) != byte_count:
        raise EOFError("truncated storage")
    return torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)
