"""Locating and strictly parsing YAML config files."""

import os
import re
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from stylekit.errors import ConfigError, describe_error
from stylekit.utils.paths import expand_path

_MAX_DEPTH = 20
_MAX_ALIAS_VALUES = 10_000  # Nine lines of nested aliases can expand to a billion values.


def read_settings(name: str) -> dict[str, Any]:
    """Read the file `name`, or else the packaged config of that name."""
    packaged = Path(str(files("stylekit.configs")))
    candidates = (expand_path(name), packaged / name, packaged / f"{name}.yaml")
    path = next(filter(os.path.isfile, candidates), None)
    if path is None:
        choices = ", ".join(sorted(p.name for p in packaged.glob("*.yaml")))
        raise ConfigError(f"no config {name}: it is neither a file nor one of {choices}")
    try:
        settings = parse_yaml(path.read_bytes(), name)  # Given bytes, PyYAML detects a byte-order mark.
    except OSError as error:
        raise ConfigError(f"cannot read {name}: {describe_error(error)}") from error
    if not isinstance(settings, dict | None):
        raise ConfigError(f"{name}: expected lines of the form 'key: value'")
    return settings or {}


def parse_yaml(text: str | bytes, source: str) -> Any:
    try:
        return yaml.load(text, _StrictLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConfigError(f"{source}{line}: {error.problem}") from error
    except yaml.YAMLError as error:
        raise ConfigError(f"{source} is not UTF-8 text: {describe_error(error)}") from error
    except Exception as error:  # PyYAML propagates built-in exceptions, as for `!!float abc`.
        raise ConfigError(
            f"{source} has a value that YAML cannot read: {describe_error(error)[:100]}"
        ) from error


def _build_error(problem: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


class _StrictLoader(yaml.SafeLoader):
    """Rejects input that YAML would silently misread, or that expands far beyond its text's size."""

    def __init__(self, stream: str | bytes) -> None:
        super().__init__(stream)
        self.depth = self.value_count = self.alias_value_count = 0
        self.node_sizes: dict[yaml.Node | None, int] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        event, initial_count = self.peek_event(), self.value_count
        if self.depth == _MAX_DEPTH:
            raise _build_error(f"nested too deeply; the limit is {_MAX_DEPTH} levels", event.start_mark)
        self.depth += 1
        node = super().compose_node(parent, index)
        self.depth -= 1
        if isinstance(event, yaml.AliasEvent):
            size = self.node_sizes.get(node, _MAX_ALIAS_VALUES + 1)  # A recursive node has no size yet.
            self.value_count, self.alias_value_count = self.value_count + size, self.alias_value_count + size
            if self.alias_value_count > _MAX_ALIAS_VALUES:
                raise _build_error(
                    f"the aliases expand to over {_MAX_ALIAS_VALUES:,} values", event.start_mark
                )
        else:
            self.value_count += 1
            self.node_sizes[node] = self.value_count - initial_count
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen_keys = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _build_error("expected a plain name as the key", key.start_mark)
            if key.value in seen_keys:
                raise _build_error(f"the key {key.value} is repeated", key.start_mark)
            seen_keys.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_text(self, node: yaml.ScalarNode) -> str:
        text = self.construct_scalar(node)
        if node.style == '"' and not text.isprintable():
            problem = "a backslash inside double quotes is an escape; put this path in single quotes"
            raise _build_error(problem, node.start_mark)
        return text

    def construct_integer(self, node: yaml.ScalarNode) -> str:
        """Left as text for the schema: `2014` may be a directory, and `010` or `16:9` is invalid."""
        text = self.construct_scalar(node)
        return text.replace("_", "") if re.fullmatch(r"\d{1,3}(_\d{3})+", text) else text

    def construct_float(self, node: yaml.ScalarNode) -> float | str:
        """YAML 1.1 reads `1:30.5` in base 60. It is left as text, which only a time accepts."""
        return node.value if ":" in node.value else self.construct_yaml_float(node)


_StrictLoader.add_constructor("tag:yaml.org,2002:float", _StrictLoader.construct_float)
_StrictLoader.add_constructor("tag:yaml.org,2002:str", _StrictLoader.construct_text)
_StrictLoader.add_constructor("tag:yaml.org,2002:timestamp", _StrictLoader.construct_text)
_StrictLoader.add_constructor("tag:yaml.org,2002:int", _StrictLoader.construct_integer)
