"""Reading the checkpoints of YBZh/EFDM and naoto0804/pytorch-AdaIN, which are plain `nn.Sequential`s."""

import re
from collections.abc import Iterable
from pathlib import Path

from torch import nn

from stylekit.config.schema import MatcherName, ModelConfig
from stylekit.errors import ModelError
from stylekit.models.efdm import EFDMNetwork
from stylekit.models.pretrained import read_weights


def convert_official_checkpoints(decoder: Path, encoder: Path, matcher: MatcherName) -> EFDMNetwork:
    network = EFDMNetwork(ModelConfig(architecture="efdm", encoder="vgg19", matcher=matcher))
    _load_layers(network.decoder, decoder, "decoder")
    _load_layers([network.encoder.colour, *network.encoder.convs.values()], encoder, "normalized VGG-19")
    return network


def _load_layers(layers: Iterable[nn.Module], path: Path, role: str) -> None:
    """Load the file's convolutions in index order, ignoring any beyond the last of `layers`."""
    weights = read_weights(path)
    indices = sorted(int(match[1]) for key in weights if (match := re.fullmatch(r"(\d+)\.weight", str(key))))
    try:
        for position, layer in enumerate(layers):
            layer.load_state_dict(
                {kind: weights[f"{indices[position]}.{kind}"] for kind in ("weight", "bias")}
            )
    except (IndexError, KeyError, RuntimeError) as error:
        raise ModelError(f"{path} is not an official {role}; give the decoder first, then the VGG") from error
