"""ONNX Runtime, imported without the telemetry that its official builds send by default."""

import os

_VARIABLE = "ORT_DISABLE_TELEMETRY"
_was_unset = _VARIABLE not in os.environ
os.environ.setdefault(_VARIABLE, "1")
try:
    import onnxruntime
finally:
    if _was_unset:  # It is read only at import, and child processes should not inherit it.
        del os.environ[_VARIABLE]

__all__ = ["onnxruntime"]
