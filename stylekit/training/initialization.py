"""A run's model config and initial weights."""

import msgspec
import torch
from msgspec.structs import replace

from stylekit.config.schema import Config, ModelConfig
from stylekit.errors import ConfigError
from stylekit.models.base import Network
from stylekit.models.efdm import EFDMNetwork
from stylekit.models.pretrained import load_pretrained
from stylekit.models.serialization import load_model

# These may differ from those of `train.init`.
_OVERRIDABLE_KEYS = "matcher", "hidden", "collage", "revision"


def inherit_model_config(config: Config, resumed_model: ModelConfig | None) -> Config:
    """Take the `model` keys that `config` does not state from the resumed model, or else `train.init`."""
    parent = resumed_model or (load_model(config.train.init).config if config.train.init else None)
    if parent is None:
        return config
    explicit_values = {key: getattr(config.model, key) for key in config.explicit_model_keys}
    return replace(config, model=replace(parent, **explicit_values))


def load_initial_weights(network: Network, config: Config) -> None:
    """Load the pretrained weights that a new run starts from, if it has any."""
    if config.train.init:
        _copy_weights(config.train.init, network)
    elif isinstance(network, EFDMNetwork):
        load_pretrained(network.encoder, config.vgg, config.loss.normalise)


@torch.no_grad()
def _copy_weights(model_name: str, network: Network) -> None:
    """Where a layer's channel count differs, its first channels are copied."""
    source_network = load_model(model_name)
    overrides = {key: getattr(network.config, key) for key in _OVERRIDABLE_KEYS}
    if replace(source_network.config, **overrides) != network.config:
        expected = msgspec.json.encode(source_network.config).decode()
        raise ConfigError(f"to start from {model_name}, the config needs model: {expected}")
    target_state = network.state_dict()
    for key, source in source_network.state_dict().items():
        if (target := target_state.get(key)) is None:  # A layer that the new revision lacks.
            continue
        overlap = tuple(slice(min(sizes)) for sizes in zip(target.shape, source.shape, strict=True))
        if len(overlap) > 1:  # Zero weights on added input channels preserve the model's output.
            target[overlap[0]] = 0
        target[overlap] = source[overlap]
