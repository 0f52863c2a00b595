"""The architectures, by their `model.architecture` names."""

from stylekit.config.schema import ModelConfig
from stylekit.models.base import Network
from stylekit.models.cbam import CBAMNetwork
from stylekit.models.efdm import EFDMNetwork
from stylekit.models.painter.networks import PainterNetwork, UniversalNetwork

ARCHITECTURES: dict[str, type[Network]] = {
    "painter": PainterNetwork,
    "universal": UniversalNetwork,
    "efdm": EFDMNetwork,
    "cbam": CBAMNetwork,
}


def build_network(config: ModelConfig) -> Network:
    return ARCHITECTURES[config.architecture](config)
