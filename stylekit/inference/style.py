"""An encoded style: the arrays that a model computes from a style image, and how they blend."""

import copy
import math
import threading
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from PIL import Image

from stylekit.image.arrays import Planes, pad_to_stride, scale_size, to_planes
from stylekit.inference.builtin_statistics import load_statistics
from stylekit.inference.fine_contrast import measure_fine_contrasts
from stylekit.inference.preprocessing import MAX_ENLARGEMENT, WorkingImage, resize_image, to_weight_map
from stylekit.inference.style_preprocessing import (
    MAX_SCALE_FACTOR,
    get_working_scale,
    load_style_image,
    prepare_style_inputs,
    trim_border,
)
from stylekit.io.image.sources import Source
from stylekit.runtimes import Arrays, Runtime


class EncodedStyle:
    """Thread-safe. It can be pickled, and then has no runtime until `bind_runtime`."""

    def __init__(self, image: Image.Image, runtime: Runtime) -> None:
        self.image, self.runtime = image, runtime
        self.arrays: Arrays = {}
        self._scale = min(get_working_scale(image.size), MAX_ENLARGEMENT)
        self._patches: dict[float, Arrays] = {}
        self._weight: Planes | None = None  # Where to extract the patches of the working resolution.
        self._lock = threading.Lock()
        self._weights_digest = runtime.manifest.weights
        self._bound_copy: EncodedStyle | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Without the runtime and the upscaler's patches, which are extracted again on demand."""
        runtime = getattr(self, "runtime", None)
        arrays = {name: runtime.to_numpy(x) if runtime else x for name, x in self.arrays.items()}
        return {
            "image": self.image,
            "arrays": arrays,
            "_scale": self._scale,
            "_weight": self._weight,
            "_weights_digest": self._weights_digest,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"_weight": None} | state)  # A pickle of 0.6.0 has no `_weight`.
        self._patches, self._lock, self._bound_copy = {}, threading.Lock(), None

    def bind_runtime(self, runtime: Runtime) -> EncodedStyle | None:
        """This style for use with `runtime`, or None if that has other weights."""
        if getattr(self, "runtime", None) is runtime:
            return self
        if not self._weights_digest or self._weights_digest != runtime.manifest.weights:
            return None
        with self._lock:  # The copy is cached, so that its patches outlive one call.
            if not self._bound_copy or self._bound_copy.runtime is not runtime:
                self._bound_copy = copy.copy(self)
                self._bound_copy.runtime = runtime
            return self._bound_copy

    @classmethod
    def from_source(cls, source: Source, runtime: Runtime, max_pixels: int) -> EncodedStyle:
        spec, image = runtime.manifest.spec, load_style_image(source, max_pixels)
        style = cls(trim_border(image) if spec.cleans_style else image, runtime)
        if stored := load_statistics(style.image, runtime.manifest.weights):
            style._weight, patch_weight = stored.pop("weight"), stored.pop("patch_weight")
            inputs = {"style": style._reduce_to_half_size(), "patch_weight": patch_weight}
            style.arrays = {**stored, **runtime.run("extract_textures", inputs)}
        else:
            inputs = prepare_style_inputs(style.get_working_image(), spec)
            style._weight, style.arrays = inputs["weight"], runtime.run("encode_style", inputs)
        return style

    def get_working_image(self, scale_factor: float = 1) -> WorkingImage:
        spec, size = self.runtime.manifest.spec, scale_size(self.image.size, self._scale * scale_factor)
        image = self._resized_image if scale_factor == 1 else self.image
        return WorkingImage.from_image(image, size, spec.stride, spec.min_style_side)

    def get_patches(self, scale_factor: float) -> Arrays:
        """For an output of `scale_factor` times the working resolution. A small style repeats its finest."""
        if scale_factor != 1:
            scale_factor = min(
                2 ** (round(2 * math.log2(scale_factor)) / 2), MAX_SCALE_FACTOR, 1 / self._scale
            )
        with self._lock:
            if scale_factor not in self._patches:
                working, weight = self.get_working_image(scale_factor), self._weight
                if weight is None or scale_factor != 1:
                    weight = to_weight_map(working.alpha)
                inputs = {"style": working.pixels, "weight": weight}
                self._patches[scale_factor] = self.runtime.run("extract_patches", inputs)
            return self._patches[scale_factor]

    @cached_property
    def fine_contrasts(self) -> Planes:
        return measure_fine_contrasts(self._resized_image, self._weight)

    def _reduce_to_half_size(self) -> Planes:
        """Nearly the halved working image, at a fifth of the cost."""
        spec, size = self.runtime.manifest.spec, scale_size(self.image.size, self._scale / 2)
        planes = to_planes(self.image.resize(size, Image.Resampling.BOX))
        return pad_to_stride(planes, spec.stride // 2, spec.min_style_side // 2)

    @cached_property
    def _resized_image(self) -> Image.Image:
        return resize_image(self.image, scale_size(self.image.size, self._scale))


type StyleMix = Sequence[tuple[EncodedStyle, float]]


def blend_arrays(parts: Sequence[tuple[Arrays, float]], runtime: Runtime) -> Arrays:
    """Statistics are averaged. Of the keys and patches, each style contributes its fraction."""
    parts = [(arrays, weight) for arrays, weight in parts if weight > 1e-6]
    if len(parts) < 2:
        return parts[0][0] if parts else {}
    weights, blended = [weight for _, weight in parts], {}
    for name in parts[0][0]:
        values = [runtime.to_numpy(arrays[name]) for arrays, _ in parts]
        combine = _concatenate_fractions if name.endswith(("keys", "patches")) else _average_by_rank
        blended[name] = combine(values, weights)
    return blended


def blend_fine_contrasts(mix: StyleMix) -> Planes:
    return np.sum([weight * style.fine_contrasts for style, weight in mix], 0)


def _concatenate_fractions(values: list[Planes], weights: list[float]) -> Planes:
    """Any contiguous range of a style's patches is spread evenly over the style."""
    bounds = [round(total / sum(weights) * values[0].shape[1]) for total in accumulate(weights, initial=0.0)]
    return np.concatenate(
        [x[:, start:end] for x, (start, end) in zip(values, pairwise(bounds), strict=True)], 1
    )


def _average_by_rank(values: list[Planes], weights: list[float]) -> Planes:
    ranks = np.arange(0.5, count := max(x.shape[2] for x in values)) / count
    terms = [
        x.take((ranks * x.shape[2]).astype(int), 2) * weight
        for x, weight in zip(values, weights, strict=True)
    ]
    return np.sum(terms, 0)
