"""Scoring every source on the same pairs."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import Any

from PIL import Image

from stylekit.config.schema import Config
from stylekit.errors import ImageError
from stylekit.evaluation.held_out import MAX_ASPECT_RATIO
from stylekit.evaluation.metrics import ImageFeatures, Scorer
from stylekit.evaluation.pairs import ImageIndex, read_pairs
from stylekit.evaluation.record import Record, Settings, describe_device
from stylekit.evaluation.sources import DirectorySource, ModelSource, ResultSource
from stylekit.evaluation.statistics import Scores
from stylekit.image.alpha import flatten_alpha
from stylekit.io.image.discovery import find_images
from stylekit.io.image.loading import load_image
from stylekit.models.spec import BUNDLED
from stylekit.utils.devices import select_device
from stylekit.utils.paths import expand_path
from stylekit.utils.threads import count_usable_cores

_MAX_PIXELS = 8_000_000  # VGG's features take about 1 kB a pixel, for each of three images.


@dataclass
class Pair:
    content: Path
    style: Path
    scores: dict[str, Scores] = field(default_factory=dict)  # By source.
    images: list[Image.Image] = field(default_factory=list)  # The content, the style, then each result.
    error: str | None = None


class Comparison:
    def __init__(self, content: Path, style: Path, config: Config, controls: dict[str, Any]) -> None:
        """`controls` are the values of `config.stylize` to record in the report."""
        self.config, options = config, config.evaluate
        for path in (content, style):
            if not path.exists():
                raise ImageError(f"cannot read {path}: No such file or directory")
        contents, styles = find_images(content), find_images(style)
        if options.pairs is None:
            requested = [(c, s) for s in styles for c in contents]
        else:
            requested = read_pairs(
                expand_path(options.pairs), ImageIndex(content, contents), ImageIndex(style, styles)
            )
            requested.sort(key=lambda pair: pair[1])  # So that each style's features are extracted once.
        names = options.models or (() if options.outputs else (config.stylize.model or BUNDLED,))
        directories = [
            DirectorySource(name, options.jpeg)
            for name in dict.fromkeys(options.outputs)
            if name not in names
        ]
        models = [ModelSource(name, config, options.jpeg) for name in dict.fromkeys(names)]
        self.sources: list[ResultSource] = [*models, *directories]
        self.inputs = [*contents, *styles, *(file for source in self.sources for file in source.inputs)]
        self.pairs = [pair for pair in requested if all(source.has_pair(*pair) for source in self.sources)]
        self.omitted_count = len(requested) - len(self.pairs)
        if not self.pairs:
            raise ImageError("no pair has a result named <content>__<style> in every --outputs directory")
        (stems, use_count), *_ = Counter((c.stem, s.stem) for c, s in self.pairs).most_common()
        if directories and use_count > 1:
            raise ImageError(
                f"{use_count} pairs are named {'__'.join(stems)}, so their outputs are ambiguous"
            )
        self.scorer = Scorer(select_device(config.device), config.vgg, options.held_out)
        self.record = Record(
            device=describe_device(self.scorer.device),
            networks=self.scorer.digests,
            models={model.name: model.record for model in models},
            settings=Settings(
                size=options.size,
                jpeg=options.jpeg,
                held_out=options.held_out,
                pairs=options.pairs,
                threads=config.threads or count_usable_cores(),
                compile=config.compile,
                stylize=controls if models else None,
            ),
        )

    def __iter__(self) -> Iterator[Pair]:
        """A pair with a bad file is scored for no source, so that the means stay comparable."""
        for style, pairs in groupby(self.pairs, lambda pair: pair[1]):
            load_style = lru_cache(1)(self._load_image)
            for content, _ in pairs:
                try:
                    yield self._score_pair(Pair(content, style), *load_style(style))
                except ImageError as error:
                    yield Pair(content, style, error=str(error))

    def _score_pair(self, pair: Pair, style_image: Image.Image, style: ImageFeatures) -> Pair:
        content_image, content = self._load_image(pair.content)
        if content_image == style_image:
            raise ImageError(f"{pair.content} is its own style, so there is no distance to measure")
        pair.images = [content_image, style_image]
        for source in self.sources:
            result, seconds = source.get_result(pair.content, pair.style, content_image, style_image)
            pair.images.append(result)
            scores = self.scorer.compute_scores(self.scorer.extract_features(result), content, style)
            pair.scores[source.name] = {**scores, "seconds": seconds}
        return pair

    def _load_image(self, path: Path) -> tuple[Image.Image, ImageFeatures]:
        image = flatten_alpha(load_image(path, self.config.evaluate.size))
        if image.width * image.height > _MAX_PIXELS:
            raise ImageError(
                f"{path} would be scored at over {_MAX_PIXELS // 10**6} megapixels; lower --size"
            )
        if self.scorer.held_out and max(image.size) > MAX_ASPECT_RATIO * min(image.size):
            raise ImageError(
                f"{path} has an aspect ratio above {MAX_ASPECT_RATIO}:1, the limit for --held-out"
            )
        return image, self.scorer.extract_features(image)
