import subprocess
import sys
from pathlib import Path

import torch
from conftest import load_example
from PIL import Image
from torchvision.models import resnet18


def test_the_script_learns_classes_across_domains(tmp_path):
    for domain, brightness in {"dim": 200, "bright": 230}.items():
        for name, color in {"red": (brightness, 0, 0), "blue": (0, 0, brightness)}.items():
            (directory := tmp_path / "data" / domain / name).mkdir(parents=True)
            for index in range(4):
                scene = load_example("coffee").rotate(90 * index)
                Image.blend(Image.new("RGB", scene.size, color), scene, 0.05).save(directory / f"{index}.png")
    torch.manual_seed(0)
    torch.save(resnet18().state_dict(), weights := tmp_path / "resnet.pth")
    settings = [
        f"weights={weights}",
        "size=40",
        "epochs=40",
        "lr=3e-4",
        "seeds=[0]",
        "methods=[efdm]",
        "p=0.1",
    ]
    script = Path(__file__).parents[2] / "scripts" / "generalise.py"
    command = [sys.executable, script, tmp_path / "data", "--config", "pacs.yaml"]
    table = subprocess.check_output([*command, *(f"--set={setting}" for setting in settings)], text=True)
    assert table.splitlines()[::2] == ["| Mixing | bright | dim | Mean |", "| efdm | 100.0 | 100.0 | 100.0 |"]
