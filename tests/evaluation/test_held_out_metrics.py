"""The networks are tiny and random, and a mock of `hf_hub_download` returns them."""

import hashlib
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from conftest import assert_one_line, load_example
from helpers.evaluation import create_evaluate_runner
from PIL import Image
from scipy.ndimage import uniform_filter
from scipy.special import expit
from torchvision.models.feature_extraction import create_feature_extractor
from torchvision.models.resnet import BasicBlock, ResNet
from torchvision.transforms.functional import normalize, to_tensor
from transformers import Dinov2Config, Dinov2Model

from stylekit.evaluation.held_out import HUB_FILES
from stylekit.evaluation.metrics import Scorer
from stylekit.evaluation.painted import PROBE_PATH

CONTENT, STYLE, RESULT = load_example("chelsea"), load_example("night_cafe", (64, 80)), load_example("rocket")


def build_tiny_resnet():
    return ResNet(BasicBlock, [1, 1, 1, 1], num_classes=1)


def normalize_for_imagenet(pixels):
    return normalize(pixels, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])[None]


@pytest.fixture(scope="module")
def networks(tmp_path_factory):
    torch.manual_seed(0)
    directory, resnet = tmp_path_factory.mktemp("hub"), build_tiny_resnet().eval()
    dino = Dinov2Model(
        Dinov2Config(hidden_size=16, num_hidden_layers=12, num_attention_heads=2, image_size=28)
    ).eval()
    dino.save_pretrained(directory / HUB_FILES["dinov2"].repository)
    (directory / HUB_FILES["resnet50"].repository).mkdir(parents=True)
    safetensors.torch.save_file(
        resnet.state_dict(), directory / HUB_FILES["resnet50"].repository / "model.safetensors"
    )
    probe = {"weight": torch.randn(3, 16), "bias": torch.randn(3)}
    safetensors.torch.save_file(probe, directory / "probe.safetensors")
    return directory, resnet, dino, probe


@pytest.fixture(autouse=True)
def hub(networks, monkeypatch):
    pinned = {file.repository: file.revision for file in HUB_FILES.values()}

    def download(repository, name, revision):
        assert len(revision) == 40 and revision == pinned[repository]
        return networks[0] / repository / name

    for name, file in HUB_FILES.items():
        digest = hashlib.sha256(download(file.repository, "model.safetensors", file.revision).read_bytes())
        monkeypatch.setitem(HUB_FILES, name, file._replace(sha256=digest.hexdigest()))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    monkeypatch.setattr("stylekit.evaluation.painted.PROBE_PATH", networks[0] / "probe.safetensors")
    monkeypatch.setattr("torchvision.models.resnet50", build_tiny_resnet)


@pytest.fixture
def run_evaluate(cli, vgg_file):
    return create_evaluate_runner(cli, vgg_file)


@torch.no_grad()
def test_the_metrics_follow_the_documented_definitions(networks, vgg_file, device):
    _, resnet, dino, probe = networks
    extractor = create_feature_extractor(resnet, ["relu", "layer1", "layer2", "layer3"])

    def compute_grams(image):
        maps = extractor(normalize_for_imagenet(to_tensor(image))).values()
        return [np.einsum("chw,dhw->cd", x[0], x[0]) / x[0, 0].numel() for x in maps]

    def to_grayscale(image):
        return to_tensor(image.resize((420, 280), Image.Resampling.LANCZOS).convert("L"))

    def run_dino(image):
        gray = to_grayscale(image)
        gray = (gray - gray.mean()) * 0.2 / (gray.std() + 0.02) + 0.5
        return dino(normalize_for_imagenet(gray.repeat(3, 1, 1)), output_hidden_states=True)

    def compute_painted(result, content):
        gray, outputs = to_grayscale(content)[0].numpy(), run_dino(result)
        local_mean = uniform_filter(gray, 5, mode="constant") / uniform_filter(
            np.ones_like(gray), 5, mode="constant"
        )
        energy = np.abs(gray - local_mean).reshape(20, 14, 30, 14).mean((1, 3)).ravel()
        states = outputs.hidden_states[6], outputs.hidden_states[9], outputs.last_hidden_state
        logits = [
            state[0, 1:] @ weight + bias
            for state, weight, bias in zip(states, probe["weight"], probe["bias"], strict=True)
        ]
        return expit(np.array(logits))[:, energy >= np.sort(energy)[299]].mean()

    def compute_unit_tokens(image):
        tokens = run_dino(image).last_hidden_state[0, 1:].numpy()
        tokens = tokens - tokens.mean(0)
        return tokens / np.linalg.norm(tokens, axis=1, keepdims=True)

    layers = zip(*map(compute_grams, (RESULT, CONTENT, STYLE)), strict=True)
    ratios = [
        np.linalg.norm(result - style) / np.linalg.norm(content - style) for result, content, style in layers
    ]
    scorer = Scorer(torch.device(device), vgg_file, held_out=True)
    scores = scorer.compute_scores(*map(scorer.extract_features, (RESULT, CONTENT, STYLE)))
    assert scores["style_resnet"] == pytest.approx(np.mean(ratios), abs=2e-3)
    assert scores["painted"] == pytest.approx(compute_painted(RESULT, CONTENT), abs=2e-4)
    assert scores["likeness"] == pytest.approx(
        (compute_unit_tokens(RESULT) * compute_unit_tokens(CONTENT)).sum(1).mean(), abs=2e-3
    )


def test_the_content_and_the_style_score_the_extreme_values(run_evaluate):
    for directory, file in {"unchanged": "photo.jpg", "copy": "style.jpg"}.items():
        Path(directory).mkdir()
        shutil.copy(file, f"{directory}/photo__style.jpg")
    result = run_evaluate(
        "photo.jpg style.jpg --outputs unchanged --outputs copy --held-out --json --report r.html"
    )
    unchanged, copy = (report := json.loads(result.stdout))["means"]
    assert (unchanged["style_resnet"], unchanged["likeness"], copy["style_resnet"]) == pytest.approx(
        (1, 1, 0), abs=1e-5
    )
    assert copy["likeness"] < 0.9 and not result.stderr and "likeness" in Path("r.html").read_text("utf-8")
    assert report["networks"]["dinov2"] == HUB_FILES["dinov2"].sha256 and report["settings"]["held_out"]


def test_the_bundled_probe_has_the_shape_of_dinov2_small():
    state = safetensors.torch.load_file(PROBE_PATH)
    assert {name: value.shape for name, value in state.items()} == {"weight": (3, 384), "bias": (3,)}
    assert all(value.isfinite().all() and value.any() for value in state.values())


def test_held_out_and_jpeg_are_config_keys_that_flags_override(run_evaluate):
    Path("scores.yaml").write_text("evaluate: {held_out: true, jpeg: 60}")
    for flags, held_out, quality in (("", True, 60), ("--no-held-out --jpeg 80", False, 80)):
        report = json.loads(run_evaluate(f"photo.jpg style.jpg --config scores.yaml --json {flags}").stdout)
        assert (report["settings"]["held_out"], report["settings"]["jpeg"]) == (held_out, quality)
        assert ("painted" in report["means"][0]) == ("painted_probe" in report["networks"]) == held_out


def test_only_the_held_out_metrics_need_transformers_or_the_hub(run_evaluate, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", None)
    assert_one_line(
        run_evaluate("photo.jpg style.jpg --held-out", exit_code=1), 1, "pip install transformers"
    )
    assert "likeness" not in run_evaluate("photo.jpg style.jpg").stdout


def test_a_download_that_fails_is_one_line(run_evaluate, monkeypatch):
    def raise_connection_error(*_, **__):
        raise ConnectionError("no route\nto host")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", raise_connection_error)
    assert_one_line(
        run_evaluate("photo.jpg style.jpg --held-out", exit_code=1), 1, "cannot download timm/resnet50"
    )


@pytest.mark.parametrize("name", HUB_FILES)
def test_other_weights_than_the_pinned_are_refused(run_evaluate, monkeypatch, name):
    monkeypatch.setitem(HUB_FILES, name, HUB_FILES[name]._replace(sha256="0"))
    assert_one_line(run_evaluate("photo.jpg style.jpg --held-out", exit_code=1), 1, "checksum")


def test_an_extreme_aspect_ratio_is_rejected(run_evaluate):
    load_example("coffee", (1100, 64)).save("panorama.jpg")
    assert_one_line(run_evaluate("panorama.jpg style.jpg --held-out", exit_code=1), 1, "panorama.jpg", "16:1")
