import ast
import inspect
import subprocess
import sys
from itertools import pairwise
from pathlib import Path
from random import Random

import pytest
from conftest import assert_one_line
from PIL import Image

from stylekit.config import schema
from stylekit.config.loading import load_config, parse_assignment
from stylekit.config.schema import Config, ModelConfig
from stylekit.errors import ConfigError
from stylekit.training.objective import validate_objective


@pytest.fixture
def load_text(tmp_path):
    def write_and_load(text, encoding="utf-8"):
        (tmp_path / "c.yaml").write_bytes(text.encode(encoding))
        return load_config(str(tmp_path / "c.yaml"))

    return write_and_load


@pytest.mark.parametrize(
    "path",
    sorted(p for p in (Path(__file__).parents[2] / "configs").glob("*.yaml") if p.stem != "pacs"),
    ids=lambda p: p.name,
)
def test_packaged_configs_load_from_any_directory(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load_config(path.name) == load_config(str(path))
    validate_objective(load_config(path.name))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_saved_on_windows_load(load_text, encoding):
    assert load_text("data:\r\n  content: C:\\new\\café\r\n", encoding).data.content == "C:\\new\\café"


def test_values_are_parsed_by_their_fields_type(load_text):
    config = load_text(
        "optimizer: {lr: 1e-4, clip: .5}\ntrain: {steps: 160_000, seed: 1e3}\n"
        "data: {content: 2014}\nmodel: {cbam: off}"
    )
    assert (config.optimizer.lr, config.optimizer.clip) == (1e-4, 0.5)
    assert (config.train.steps, config.train.seed) == (160_000, 1000)
    assert (config.data.content, config.model.cbam) == ("2014", False)


@pytest.mark.parametrize("text", ["", "# nothing\n", "train:\n"])
def test_empty_sections_keep_their_defaults(load_text, text):
    assert load_text(text) == Config()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: {stpes: 5}", "unknown key train.stpes; did you mean train.steps"),
        ("explicit_model_keys: [cbam]", "unknown key explicit_model_keys"),
        ("model: 3", "model: expected"),
        ("strength: 0.5", "did you mean stylize.strength"),
        ("stylize: {keep-color: true}", "did you mean stylize.keep_color"),
        ("train:\n  steps: 5\n  steps: 6", "line 3: the key steps is repeated"),
        ("train: {steps: 0}", "train.steps"),
        ("train: {steps: 010}", "train.steps"),
        ("train: {steps: 16:9}", "train.steps"),
        ("optimizer: {lr: .nan}", "optimizer.lr"),
        ("model: {matcher: wct}", "not one of efdm, hm"),
        ('data: {content: "C:\\new\\train"}', "single quotes"),
        ("train:\n\tsteps: 5", "line 2"),
        ("- a list", "key: value"),
        ("device: gpu", "'gpu' is not one of auto, cpu, mps"),
        ("optimizer: {lr: !!float abc}", "abc"),
        ("compile: !!bool perhaps", "perhaps"),
        ("train: {seed: 12345678901234567890123}", "train.seed"),
        ("train: {batch_size: 1e12}", "train.batch_size"),
        ("vgg: &self [*self]", "aliases"),
        pytest.param("vgg: " + "[" * 2000 + "]" * 2000, "nested too deeply", id="brackets"),
    ],
)
def test_invalid_configs_raise_specific_errors(load_text, text, message):
    with pytest.raises(ConfigError, match=message):
        load_text(text)


def test_removed_model_keys_are_ignored(load_text):
    config = load_text("model: {palette: true, recolour: true, samples: 1024, cbam: off}")
    assert config.model == ModelConfig(cbam=False) and config.explicit_model_keys == {"cbam"}
    assert load_config(None, {"model.samples": 256}) == Config()


def test_every_config_field_has_a_docstring():
    classes = [node for node in ast.parse(inspect.getsource(schema)).body if isinstance(node, ast.ClassDef)]
    is_documented = {
        f"{section.name}.{field.target.id}": isinstance(following, ast.Expr)
        for section in classes
        for field, following in pairwise([*section.body, None])
        if isinstance(field, ast.AnnAssign)
    }
    assert "Config.device" in is_documented
    assert [name for name in is_documented if not is_documented[name]] == []


def test_overrides_take_precedence_over_the_file():
    config = load_config("efdm.yaml", dict([parse_assignment("loss.weights.distribution=3")]))
    assert (config.loss.weights.distribution, config.loss.weights.matched_content) == (3, 1)


def test_device_names_are_case_insensitive(load_text):
    assert (load_text("device: CPU").device, load_text("device: CUDA:1").device) == ("cpu", "cuda:1")


@pytest.mark.parametrize("form", ["[{}]", "{{<<: [{}]}}"])
def test_alias_expansion_is_bounded(load_text, form):
    assert load_text("data: {content_size: &both [64, 96], style_size: *both}").data.style_size == (64, 96)
    alias_lines = [f"  - &a{n} " + form.format(", ".join([f"*a{n - 1}"] * 9)) for n in range(1, 6)]
    with pytest.raises(ConfigError, match="aliases expand to over"):
        load_text("\n".join(["precision:", "  - &a0 {x: y}", *alias_lines]))


def test_random_values_load_or_raise_a_one_line_error():
    rng = Random(0)
    keys = ["device", "precision", "train", "train.seed", "model.widths", "stylize.blend", "optimizer.lr"]
    tags = [
        f"!!{tag} " for tag in ("int", "float", "bool", "map", "set", "omap", "binary", "timestamp", "str")
    ]
    tokens = [*tags, *"[]{},?'-.1x", ": ", "&a ", "*a", "<<", "9" * 5000, '"\\UFFFFFFFF"', "~", "1e999", "\n"]
    for _ in range(1500):
        value = "".join(rng.choices(tokens, k=rng.randint(1, 4)))
        try:
            load_config(None, dict([parse_assignment(f"{rng.choice(keys)}={value}")]))
        except ConfigError as error:
            assert len(str(error)) < 300 and "\n" not in str(error), value


@pytest.mark.parametrize(
    ("command", "setting"),
    [
        ("stylize photo.jpg style.jpg", "model.matcher=adain"),
        ("stylize photo.jpg style.jpg", "evaluate={size: 64}"),
        ("train", "stylize.strength=0.5"),
        ("evaluate photo.jpg style.jpg", "train.steps=5"),
        ("evaluate photo.jpg style.jpg --outputs photos", "stylize.strength=0.5"),
        ("evaluate photo.jpg style.jpg --model default", "stylize.model=other"),
    ],
)
def test_a_setting_that_a_command_would_ignore_is_refused(cli, command, setting):
    assert_one_line(
        cli(command, "--set", setting, exit_code=2), 2, setting.partition("=")[0], "would change nothing"
    )


def test_one_file_serves_every_command(cli):
    Path("all.yaml").write_text("train: {steps: 5}\nstylize: {size: 32}")
    output_path = cli("stylize photo.jpg style.jpg --config all.yaml").stdout.strip()
    assert min(Image.open(output_path).size) == 32


def test_yaml_is_imported_lazily():
    code = "import sys, stylekit.config.loading as c; c.load_config(); sys.exit('yaml' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
