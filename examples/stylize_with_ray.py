"""Stylize a directory of images on a Ray cluster: python stylize_with_ray.py PHOTOS STYLE OUTPUT"""

import sys
from pathlib import Path

import ray

from stylekit import StylekitError, Stylizer, save


class StylizeFile:
    """Each actor loads the model once."""

    def __init__(self, style_reference, input_directory, output_directory):
        self.stylizer, self.style = Stylizer(device="cpu", threads=1), ray.get(style_reference)
        self.input_directory, self.output_directory = input_directory, output_directory

    def __call__(self, row):
        # The content's suffix stays in the name, so that a.jpg and a.png have separate outputs.
        output_path = self.output_directory / f"{row['item']}.png"
        try:
            save(self.stylizer.stylize(self.input_directory / row["item"], self.style), output_path)
        except StylekitError as error:
            return {"error": str(error)}
        return {"error": ""}


if __name__ == "__main__":
    input_directory, output_directory = Path(sys.argv[1]).resolve(), Path(sys.argv[3]).resolve()
    names = [str(path.relative_to(input_directory)) for path in input_directory.rglob("*") if path.is_file()]
    if not names or output_directory.is_relative_to(input_directory):
        sys.exit("expected files in PHOTOS, and an OUTPUT outside it")
    style = Stylizer(device="cpu").encode(sys.argv[2])  # Encoded once, and pickled for the actors.
    results = ray.data.from_items(names).map(
        StylizeFile,
        fn_constructor_args=(ray.put(style), input_directory, output_directory),
        compute=ray.data.ActorPoolStrategy(min_size=1),
        num_cpus=1,
    )
    errors = [row["error"] for row in results.iter_rows() if row["error"]]
    sys.exit("\n".join(errors) or None)
