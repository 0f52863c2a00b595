"""Model files that are corrupt or have invalid headers, and the pretrained VGG weights."""

import hashlib
import json
from random import Random

import pytest
import safetensors.torch
import torch
from helpers.training import FIXTURE_DIRECTORY

from stylekit.config.schema import ModelConfig
from stylekit.errors import ModelError
from stylekit.models import pretrained
from stylekit.models.registry import build_network
from stylekit.models.serialization import load_model, save_model
from stylekit.models.vgg import VGG

MODEL_WITHOUT_DIGEST = FIXTURE_DIRECTORY / "format-2/coco/model.safetensors"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def test_a_flipped_bit_is_detected(path):
    save_model(build_network(ModelConfig(widths=(4, 4, 8))), path, torch.float16)
    load_model(path)
    original, rng = path.read_bytes(), Random(0)
    for _ in range(20):
        data = bytearray(original)
        data[rng.randrange(8 + int.from_bytes(original[:8], "little"), len(data))] ^= 1 << rng.randrange(8)
        path.write_bytes(data)
        with pytest.raises(ModelError, match="damaged"):
            load_model(path)


@pytest.mark.parametrize("filler", [b"\0", b"\xff"])
@pytest.mark.parametrize(("start", "end"), [(0.5, 1), (0.3, 0.6)])
def test_an_overwritten_range_is_detected_without_a_digest(path, filler, start, end):
    data = bytearray(MODEL_WITHOUT_DIGEST.read_bytes())
    start, end = int(start * len(data)), int(end * len(data))
    data[start:end] = filler * (end - start)
    path.write_bytes(data)
    with pytest.raises(ModelError, match="damaged"):
        load_model(path)


def test_a_small_file_cannot_allocate_a_large_network(path, monkeypatch):
    header = {"kind": "model", "format_version": 2, "model": {"widths": [1024] * 3, "blocks": [16] * 3}}
    safetensors.torch.save_file({"x": torch.ones(4)}, path, {"stylekit": json.dumps(header)})
    monkeypatch.setattr(torch.nn.Conv2d, "reset_parameters", lambda _: pytest.fail("a layer was initialized"))
    with pytest.raises(ModelError, match="do not match"):
        load_model(path)


@pytest.mark.parametrize(
    "header",
    [
        "[]",
        "7",
        "null",
        '{"kind": "model", "format_version": "2"}',
        '{"kind": "model", "format_version": 2, "model": 3}',
        pytest.param("[" * 100_000, id="brackets"),
    ],
)
def test_an_invalid_header_raises_an_error_with_the_path(path, header):
    safetensors.torch.save_file({"x": torch.ones(4)}, path, {"stylekit": header})
    with pytest.raises(ModelError, match=path.name):
        load_model(path)


def test_vgg_is_read_offline_from_the_hub_cache_and_checked(tmp_path, monkeypatch):
    source = pretrained.HUB_FILES["vgg16"]
    snapshot = tmp_path / "models--timm--vgg16.tv_in1k" / "snapshots" / source.revision
    snapshot.mkdir(parents=True)
    first_layer = {"features.0.weight": torch.ones(64, 3, 3, 3), "features.0.bias": torch.ones(64)}
    safetensors.torch.save_file(first_layer, cached_path := snapshot / "model.safetensors")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(ModelError, match="checksum"):
        pretrained.load_pretrained(VGG("vgg16", ["relu1_1"]))

    checksum = hashlib.sha256(cached_path.read_bytes()).hexdigest()
    monkeypatch.setitem(pretrained.HUB_FILES, "vgg16", source._replace(sha256=checksum))
    vgg = pretrained.load_pretrained(VGG("vgg16", ["relu1_1"]), normalise=False)
    assert torch.equal(vgg.convs["relu1_1"].weight, first_layer["features.0.weight"])
