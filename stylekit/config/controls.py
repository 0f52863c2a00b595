"""Validating keyword controls, which hold images where `StylizeConfig` holds file names."""

from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any

from stylekit.config.loading import validate_section
from stylekit.config.schema import SWEEP_KEYS, StylizeConfig
from stylekit.errors import ConfigError

_KEYWORDS = set(StylizeConfig.__struct_fields__) - {"model", "format", "quality", "max_bytes", "sweep"}
MASKS = "mask", "detail_mask"


def parse_controls(controls: Mapping[str, Any], allow_sweep: bool = False, **encoding: Any) -> StylizeConfig:
    """Validate `controls`, and the `quality` and `max_bytes` in `encoding`.

    In the result, images are placeholders and `region` is empty.
    """
    if unknown := controls.keys() - _KEYWORDS:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    if controls.get("sheet") is not None:
        raise ConfigError("sheet: in Python it is a method, Stylizer.sheet(contents, styles)")
    for name, pair_format in {"blend": "(style, weight)", "region": "(mask, style)"}.items():
        pairs = controls.get(name, ())
        if not isinstance(pairs, list | tuple) or not all(
            isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs
        ):
            raise ConfigError(f"{name}: expected a list of {pair_format} pairs")
    values = {
        name: to_python_scalar(value)
        for name, value in {**controls, **encoding}.items()
        if name not in (*MASKS, "region")
    }
    values["blend"] = [("", to_python_scalar(weight)) for _, weight in values.get("blend", ())]
    values |= {name: "an image" for name in MASKS if controls.get(name) is not None}
    for name in SWEEP_KEYS:
        if isinstance(items := values.get(name), Iterable) and not isinstance(items, str | bytes | Mapping):
            values[name] = list(map(to_python_scalar, items))
            if len(values[name]) > 1 and not allow_sweep:
                raise ConfigError(f"{name} has several values, which only a contact sheet accepts")
    return validate_section(values, StylizeConfig)


def require_photo_mode(controls: Mapping[str, Any], purpose: str) -> dict[str, Any]:
    if controls.get("mode", "photo") != "photo":
        raise ConfigError(f"{purpose} needs photo mode")
    return {**controls} | {"mode": "photo"}


def to_python_scalar(value: Any) -> Any:
    """Convert a NumPy or torch scalar to a Python number."""
    if getattr(value, "ndim", None) == 0:
        return value.item()
    return float(value) if isinstance(value, Real) and not isinstance(value, Integral) else value
