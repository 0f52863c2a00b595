"""Loading and validating a config: the defaults, then the YAML file, then the overrides.

PyYAML is slow to import, so it is imported only when there is YAML to parse.
"""

import re
import reprlib
from collections.abc import Mapping
from functools import cache
from typing import Any, Literal, get_args, get_origin

import msgspec

from stylekit.config.schema import (
    DEVICE_PATTERN,
    SWEEP_KEYS,
    Config,
    Device,
    OutputFormat,
    Section,
    StylizeConfig,
)
from stylekit.config.units import normalize_size, parse_byte_count, parse_time
from stylekit.errors import ConfigError

_REMOVED_MODEL_KEYS = ("palette", "recolour", "samples")
_INTERNAL_FIELDS = ("explicit_model_keys", "sweep")
_MAX_SWEEP_VALUES = 100


class InvalidValueError(ConfigError):
    """`key` is dotted and has no index, so that the CLI can name the flag that set it."""

    def __init__(self, location: str, problem: str) -> None:
        super().__init__(location, problem)
        self.key, self.problem = location.partition("[")[0], problem

    def __str__(self) -> str:
        return ": ".join(filter(None, self.args))


def load_config(name: str | None = None, overrides: Mapping[str, Any] | None = None) -> Config:
    """`name` is a path or a packaged config's name. `overrides` has dotted keys, such as `train.steps`."""
    settings = _merge_settings(name, overrides or {})
    drop_removed_keys(settings)
    config = validate_section(settings, Config)
    return msgspec.structs.replace(config, explicit_model_keys=frozenset(settings.get("model") or ()))


def load_section[S: Section](section: type[S], name: str | None, overrides: Mapping[str, Any]) -> S:
    """`load_config` for another schema."""
    return validate_section(_merge_settings(name, overrides), section)


def drop_removed_keys(settings: dict[str, Any]) -> None:
    """Drop the `model` keys that have no effect, from a user's YAML or from a stored file's header."""
    if isinstance(model := settings.get("model"), dict):
        settings["model"] = {key: value for key, value in model.items() if key not in _REMOVED_MODEL_KEYS}


def parse_assignment(text: str) -> tuple[str, Any]:
    """Return the key and value of `a.b=value`."""
    from stylekit.config.yaml_files import parse_yaml

    key, separator, value = text.partition("=")
    if not separator:
        raise ConfigError(f"--set takes key=value, not {text!r}")
    return key.strip(), parse_yaml(value, f"--set {key}")


def validate_section[S: Section](settings: dict[str, Any], section: type[S]) -> S:
    return _convert_section(_validate_names(settings, section), section)


def _convert_section[S: Section](settings: dict[str, Any], section: type[S]) -> S:
    try:
        return msgspec.convert(settings, section, strict=False)
    except msgspec.ValidationError as error:
        problem, _, location = str(error).partition(" - at ")
        location, problem = location.strip("`$."), problem.replace("`", "").lower()
        if re.match(r"expected (int|float) [<>]", problem):  # msgspec names only the violated bound.
            problem = _describe_range(section, settings, location)
        raise InvalidValueError(location, problem) from error


def _merge_settings(name: str | None, overrides: Mapping[str, Any]) -> dict[str, Any]:
    settings = {}
    if name:
        from stylekit.config.yaml_files import read_settings

        settings = read_settings(name)
    for dotted_key, value in overrides.items():
        *section_names, key = dotted_key.split(".")
        parent = settings
        for section_name in section_names:
            if not isinstance(parent.get(section_name), dict):
                parent[section_name] = {}
            parent = parent[section_name]
        parent[key] = value
    return settings


def _describe_range(section: type[Section], value: Any, location: str) -> str:
    """Describe the allowed range and the actual value at a `location` such as `stylize.blend[0][1]`."""
    from msgspec import inspect

    def select_member(info: Any) -> Any:  # Of `X | None`.
        return info.types[0] if isinstance(info, inspect.UnionType) else info

    info: Any = inspect.type_info(section)
    for part in re.findall(r"\w+", location):
        if isinstance(info, inspect.StructType):
            info, value = next(field.type for field in info.fields if field.name == part), value[part]
        else:
            info = info.item_types[int(part)] if isinstance(info, inspect.TupleType) else info.item_type
            value = list(value)[int(part)]
        info = select_member(info)
    type_name = "an integer" if isinstance(info, inspect.IntType) else "a number"
    bounds = f"from {info.ge} to" if info.gt is None else f"above {info.gt} and at most"
    return f"expected {type_name} {bounds} {info.le}, not {str(value).removesuffix('.0')[:40]}"


def _validate_names(settings: dict[str, Any], section: type[Section], prefix: str = "") -> dict[str, Any]:
    """Reject unknown keys and choices, with clearer messages than msgspec's. An empty section becomes {}."""
    types = _get_key_types(section)
    validated = {}
    for key, value in settings.items():
        if key not in types:
            key = str(key)[:80]
            raise ConfigError(f"unknown key {prefix}{key}; {_suggest_key(key.lower(), section, prefix)}")
        key_type = types[key]
        if value is False and "off" in get_args(key_type):  # YAML 1.1 reads a bare `off` as a boolean.
            value = "off"
        if get_origin(key_type) is Literal and value not in get_args(key_type):
            raise InvalidValueError(
                prefix + key, f"{reprlib.repr(value)} is not one of {', '.join(get_args(key_type))}"
            )
        if key_type == Device and isinstance(value, str):
            value = value.lower()
            if not re.fullmatch(DEVICE_PATTERN, value):
                raise InvalidValueError(
                    prefix + key, f"{reprlib.repr(value)} is not one of auto, cpu, mps, cuda, cuda:N"
                )
        if isinstance(key_type, type) and issubclass(key_type, Section) and isinstance(value, dict | None):
            value = _validate_names(value or {}, key_type, f"{prefix}{key}.")
        validated[key] = value
    return _parse_stylize_values(validated, prefix) if section is StylizeConfig else validated


def _parse_stylize_values(settings: dict[str, Any], prefix: str) -> dict[str, Any]:
    """Convert values that have units, and move each list of values to `sweep`."""
    parsers = {
        "size": normalize_size,
        "max_bytes": parse_byte_count,
        "start": parse_time,
        "duration": parse_time,
        "format": _normalize_format,
    }
    parsed, sweep = {}, {}
    for key, value in settings.items():
        try:
            if key in SWEEP_KEYS and len(values := _parse_sweep_values(key, value)) > 1:
                sweep[key] = values
            else:
                parsed[key] = (
                    values[0] if key in SWEEP_KEYS else parsers[key](value) if key in parsers else value
                )
        except ValueError as error:
            raise InvalidValueError(prefix + key, str(error)) from error
        except InvalidValueError as error:
            raise InvalidValueError(prefix + key, error.problem) from error
    return parsed | {"sweep": [(key, sweep[key]) for key in SWEEP_KEYS if key in sweep]}


def _parse_sweep_values(key: str, value: Any) -> list[Any]:
    """The distinct, validated values of a list or of comma-separated text. A scalar is not validated yet."""
    if isinstance(value, str) and "," in value:
        value = [item.strip() for item in value.split(",")]
    if not isinstance(value, list | tuple):
        return [value]
    if not 0 < len(value) <= _MAX_SWEEP_VALUES:
        raise ValueError(f"expected from 1 to {_MAX_SWEEP_VALUES} values, not {len(value)}")
    configs = (_convert_section({key: item}, StylizeConfig) for item in value)
    return list(dict.fromkeys(getattr(config, key) for config in configs))


def _normalize_format(value: Any) -> Any:
    name = value.lower().removeprefix(".") if isinstance(value, str) else value
    if name not in (None, *get_args(OutputFormat)):
        raise ValueError(f"{reprlib.repr(value)} is not one of {', '.join(get_args(OutputFormat))}")
    return name


@cache  # Evaluating the annotations takes milliseconds, and every call of the API validates its controls.
def _get_key_types(section: type[Section]) -> dict[str, Any]:
    fields = msgspec.structs.fields(section)
    return {field.name: field.type for field in fields if field.name not in _INTERNAL_FIELDS}


def _suggest_key(key: str, section: type[Section], prefix: str) -> str:
    """Suggest a similar key of this section, or the same key in another section."""
    from difflib import get_close_matches

    key = key.replace("-", "_")
    valid_keys = list(_get_key_types(section))
    in_other_sections = [
        f"{name}.{key}"
        for name, key_type in _get_key_types(Config).items()
        if key in getattr(key_type, "__struct_fields__", ()) and key not in _INTERNAL_FIELDS
    ]
    similar = [prefix + name for name in get_close_matches(key, valid_keys, n=1)]
    if suggestions := similar if key in valid_keys else in_other_sections or similar:
        return f"did you mean {' or '.join(suggestions)}?"
    return f"the valid keys are {', '.join(valid_keys)}"
