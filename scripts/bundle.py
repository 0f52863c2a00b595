"""`bundle.py MODEL...` bundles the mean of the models' weights, with the first one's training config.

Without a MODEL, it exports the bundled model again. Either way it stores the built-in styles'
statistics, so run it after changing one of them.
"""

import sys
from pathlib import Path

import torch

from stylekit import Stylizer
from stylekit.inference.builtin_statistics import STATISTICS_DIRECTORY, save_statistics
from stylekit.inference.style import EncodedStyle
from stylekit.inference.style_preprocessing import prepare_style_inputs
from stylekit.io.image.decoders import MAX_PIXELS
from stylekit.models.export import export_model
from stylekit.models.serialization import BUNDLED_PATH, find_model, load_model, read_tensors, save_model
from stylekit.models.spec import BUNDLED_DIRECTORY
from stylekit.styles import list_styles

ROOT = Path(__file__).parents[1]


def store_style_statistics() -> None:
    for path in STATISTICS_DIRECTORY.glob("*.npy"):
        path.unlink()
    stylizer = Stylizer(device="cpu")
    manifest = stylizer.runtime.manifest
    for builtin in list_styles():
        style = EncodedStyle.from_source(builtin.path, stylizer.runtime, MAX_PIXELS)
        inputs = prepare_style_inputs(style.get_working_image(), manifest.spec)
        save_statistics(style.image, manifest.weights, {**style.arrays, **inputs})


if __name__ == "__main__":
    if sys.argv[1:]:
        header = read_tensors(find_model(sys.argv[1]), "model")[1]
        metadata = {"config": header["config"], "step": header["step"], "license": "MIT"}
        states = [load_model(name).state_dict() for name in sys.argv[1:]]
        network = load_model(sys.argv[1])
        network.load_state_dict({key: torch.stack([x[key] for x in states]).mean(0) for key in states[0]})
        save_model(network, BUNDLED_PATH, torch.float16, **metadata)
    print(*export_model(load_model(), BUNDLED_DIRECTORY), sep="\n")
    store_style_statistics()
    pair = (ROOT / "examples" / f"{name}.jpg" for name in ("astronaut", "church_at_auvers"))
    Stylizer(device="cpu").stylize(next(pair), next(pair), size=192).save(ROOT / "tests/fixtures/bundled.png")
