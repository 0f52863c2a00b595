"""The tests need no network: VGG and the ViT get seeded random weights, in their published layouts."""

import os
import signal
from pathlib import Path
from unittest import mock

import msgspec
import numpy as np
import pytest
import safetensors.torch
import torch
from click.testing import CliRunner
from PIL import Image, ImageFilter

from stylekit import Stylizer
from stylekit.cli import main
from stylekit.config.schema import ModelConfig
from stylekit.inference import preprocessing
from stylekit.models.registry import build_network
from stylekit.models.serialization import BUNDLED_PATH, save_model
from stylekit.utils.signals import STOP_SIGNALS

EXAMPLES = Path(__file__).parents[1] / "examples"
DEVICES = [
    "cpu",
    *(["cuda"] if torch.cuda.is_available() else []),
    *(["mps"] if torch.mps.is_available() else []),
]


def load_example(name, size=(96, 64)):
    return Image.open(EXAMPLES / f"{name}.jpg").resize(size, Image.Resampling.LANCZOS)


def read_pixels(image):
    return np.asarray(Image.open(image) if isinstance(image, str | Path) else image).astype(float)


def measure_distance(actual, expected):
    """The mean difference, in 8-bit levels."""
    return np.abs(read_pixels(actual) - read_pixels(expected)).mean()


def measure_correlation(actual, expected):
    return np.corrcoef(np.ravel(actual), np.ravel(expected))[0, 1]


def extract_detail(image, radius=2):
    """The luma that a blur removes."""
    gray = image.convert("L")
    return read_pixels(gray) - read_pixels(gray.filter(ImageFilter.GaussianBlur(radius)))


def save_untrained_model(directory, architecture):
    torch.manual_seed(0)
    network = build_network(ModelConfig(architecture, widths=(8, 8, 16)))
    if architecture == "efdm":  # With torch's default, no signal would reach the end of its VGG.
        for layer in network.encoder.convs.values():
            torch.nn.init.kaiming_normal_(layer.weight)
    save_model(network, directory / "model.safetensors")
    return directory


def assert_one_line(result, code, *words):
    assert result.exit_code == code, result.output
    assert isinstance(result.exception, SystemExit)
    assert len(result.stderr.splitlines()) == 1, result.stderr
    assert all(word in result.stderr for word in words), result.stderr


def pytest_configure(config):
    config.addinivalue_line("markers", "device: runs once on each device that is present")
    for number in STOP_SIGNALS:  # A background job ignores SIGINT, and nohup ignores SIGHUP.
        signal.signal(number, signal.default_int_handler)


@pytest.fixture(scope="session", params=[pytest.param(name, marks=pytest.mark.device) for name in DEVICES])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def stylizer():
    """The bundled model on ONNX Runtime."""
    return Stylizer(device="cpu")


@pytest.fixture(scope="session")
def torch_stylizer(device):
    """The bundled model on torch, which is what runs a model that is named by its file."""
    return Stylizer(BUNDLED_PATH, device, precision="fp32")


@pytest.fixture
def set_working_side(monkeypatch):
    """Shrinks the working resolution, so that a small output is upscaled as a print would be."""

    def set_side(side):
        get_size = preprocessing.get_working_size

        def get_smaller_size(content_size, output_size, stroke, spec):
            return get_size(
                content_size, output_size, stroke, msgspec.structs.replace(spec, working_side=side)
            )

        for module in ("pipeline", "renderer"):
            monkeypatch.setattr(f"stylekit.inference.{module}.get_working_size", get_smaller_size)
        monkeypatch.setattr("stylekit.inference.style_preprocessing.WORKING_SIDE", side)

    return set_side


@pytest.fixture(scope="session")
def vgg_file(tmp_path_factory):
    from torchvision.models.vgg import cfgs, make_layers

    torch.manual_seed(0)
    layers = make_layers(cfgs["D"])
    for layer in layers:
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
    path = tmp_path_factory.mktemp("vgg") / "vgg16.safetensors"
    safetensors.torch.save_file(layers.state_dict(prefix="features."), path)
    return str(path)


@pytest.fixture(scope="session")
def vit_file(tmp_path_factory):
    """In timm's layout."""
    shapes = {
        "patch_embed.proj.weight": (384, 3, 16, 16),
        "patch_embed.proj.bias": (384,),
        "cls_token": (1, 1, 384),
        "pos_embed": (1, 197, 384),
    }
    layers = {
        "norm1": (384,),
        "norm2": (384,),
        "attn.qkv": (1152, 384),
        "attn.proj": (384, 384),
        "mlp.fc1": (1536, 384),
        "mlp.fc2": (384, 1536),
    }
    for index in range(9):
        for name, shape in layers.items():
            shapes |= {f"blocks.{index}.{name}.weight": shape, f"blocks.{index}.{name}.bias": shape[:1]}
    generator = torch.Generator().manual_seed(0)
    weights = {name: 0.02 * torch.randn(shape, generator=generator) for name, shape in shapes.items()}
    safetensors.torch.save_file(weights, path := tmp_path_factory.mktemp("vit") / "vit.safetensors")
    return str(path)


@pytest.fixture(autouse=True)
def mock_vit_download(monkeypatch, vit_file):
    monkeypatch.setattr("stylekit.models.vit.locate_weights", lambda _, file, __: Path(file or vit_file))


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs a command in a fresh directory that holds photo.jpg, style.jpg, photos/ and styles/."""
    monkeypatch.chdir(tmp_path)
    load_example("chelsea").save("photo.jpg")
    load_example("night_cafe").save("style.jpg")
    for directory, names in {
        "photos": ["coffee", "rocket"],
        "styles": ["cafe_terrace", "pere_tanguy"],
    }.items():
        Path(directory).mkdir()
        for name in names:
            load_example(name).save(f"{directory}/{name}.jpg")

    def run_command(command, *arguments, stdin=None, exit_code=0):
        """With `exit_code=None`, the caller checks it."""
        with mock.patch.dict(os.environ):  # A command tunes its process.
            result = CliRunner().invoke(
                main, [*command.split(), *map(str, arguments)], input=stdin, catch_exceptions=False
            )
        assert exit_code in (None, result.exit_code), result.output
        return result

    return run_command
