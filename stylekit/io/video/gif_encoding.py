"""Writing a GIF one frame at a time. Each frame stores only the pixels that changed."""

from itertools import chain, pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import GifImagePlugin, Image

from stylekit.io.video.formats import DEFAULT_QUALITY, MIN_DELAYS
from stylekit.io.video.frames import Clip, quantize_delays

_TRANSPARENT_INDEX = 255  # Leaves a pixel unchanged. Lower indices are colors.
_DO_NOT_DISPOSE, _RESTORE_BACKGROUND = 1, 2  # Disposal methods.
_MAX_SQUARED_DRIFT = 16  # A pixel is redrawn once its squared color distance exceeds this.
_MAX_ERROR_RATIO = 1.2  # A palette is replaced once its squared error exceeds a new palette's by this factor.
_SAMPLE_SIZE = 8192  # Pixels used to fit a palette, and to evaluate it.

_Uint8Array = NDArray[np.uint8]
_Mask = NDArray[np.bool_]
_Box = tuple[slice, slice]


def write_gif(clip: Clip, path: Path) -> None:
    delayed_images = quantize_delays(clip, 100, MIN_DELAYS[".gif"])
    frames = ((np.asarray(image.convert("RGBA")), delay) for image, delay in delayed_images)
    first = next(frames)
    screen, global_palette = _LogicalScreen(first[0].shape[:2], clip.quality or DEFAULT_QUALITY), None
    with path.open("wb") as file:
        for (pixels, delay), (next_pixels, _) in pairwise(chain([first], frames, [first])):
            indices = screen.draw_frame(pixels)
            # A frame cannot make a pixel transparent, so the previous frame must be disposed of.
            cleared = _get_opaque_mask(pixels) & ~_get_opaque_mask(next_pixels)
            box = _get_bounding_box((indices != _TRANSPARENT_INDEX) | cleared | (global_palette is None))
            if cleared.any():
                screen.clear_box(box)
            if global_palette is None:
                global_palette = screen.palette
                file.writelines(_build_header(_to_indexed_image(indices, global_palette), clip))
            has_local_palette = screen.palette is not global_palette
            patch, transparent_index = _to_indexed_image(indices[box], screen.palette), _TRANSPARENT_INDEX
            if has_local_palette:  # It is stored with every frame, so it lists only the colors in use.
                used = np.union1d(indices[box], _TRANSPARENT_INDEX).tolist()
                patch, transparent_index = patch.remap_palette(used), len(used) - 1
            file.writelines(
                GifImagePlugin.getdata(
                    patch,
                    (box[1].start, box[0].start),
                    include_color_table=has_local_palette,
                    transparency=transparent_index,
                    disposal=_RESTORE_BACKGROUND if cleared.any() else _DO_NOT_DISPOSE,
                    duration=10 * min(delay, 0xFFFF),
                )
            )
        file.write(b";")


class _LogicalScreen:
    """The state of a decoder's screen after the frames written so far."""

    def __init__(self, shape: tuple[int, ...], quality: int) -> None:
        # Each 20 points below the default quality halve the palette, and double the tolerated drift.
        factor = 2 ** ((DEFAULT_QUALITY - quality) / 20)
        self._color_count = min(_TRANSPARENT_INDEX, round(_TRANSPARENT_INDEX / factor))
        self._max_squared_drift = _MAX_SQUARED_DRIFT * factor**2
        self.palette: _Uint8Array = np.zeros((1, 3), np.uint8)
        self._is_opaque: _Mask = np.zeros(shape, bool)
        self._displayed: _Uint8Array = np.zeros((*shape, 3), np.uint8)
        self._unquantized = self._displayed.copy()  # The displayed colors before quantization.

    def draw_frame(self, pixels: _Uint8Array) -> _Uint8Array:
        """Update the screen to the RGBA `pixels`, and return the palette indices that encode the update."""
        colors, indices = pixels[..., :3], np.full(self._is_opaque.shape, _TRANSPARENT_INDEX, np.uint8)
        stale = _get_opaque_mask(pixels) & (
            ~self._is_opaque | (_get_squared_distance(colors, self._unquantized) > self._max_squared_drift)
        )
        if stale.any():
            target, old = colors[stale], self._displayed[stale]
            self.palette = _select_palette(target, self.palette, self._color_count)
            matched = _quantize_colors(target, self.palette)
            new = self.palette[matched]
            is_closer = ~self._is_opaque[stale] | (
                _get_squared_distance(new, target) < _get_squared_distance(old, target)
            )
            indices[stale] = np.where(is_closer, matched, _TRANSPARENT_INDEX)
            self._displayed[stale], self._unquantized[stale] = np.where(is_closer[:, None], new, old), target
            self._is_opaque |= stale
        return indices

    def clear_box(self, box: _Box) -> None:
        self._is_opaque[box] = False


def _select_palette(colors: _Uint8Array, previous: _Uint8Array, color_count: int) -> _Uint8Array:
    """A new palette shifts every color slightly, so `previous` is kept while its error is acceptable."""
    rng = np.random.default_rng(0)
    sample, test_sample = (
        rng.choice(colors, min(len(colors), _SAMPLE_SIZE), replace=False) for _ in range(2)
    )
    quantized = Image.fromarray(sample[None]).quantize(color_count, kmeans=_SAMPLE_SIZE // 20)
    new = np.array(quantized.getpalette(), np.uint8).reshape(-1, 3)[:color_count]
    previous_error, new_error = (
        _get_squared_distance(each[_quantize_colors(test_sample, each)], test_sample).mean()
        for each in (previous, new)
    )
    return previous if previous_error <= _MAX_ERROR_RATIO * new_error + 1 else new


def _quantize_colors(colors: _Uint8Array, palette: _Uint8Array) -> _Uint8Array:
    """Without dithering, which would flicker from frame to frame."""
    table = Image.new("P", (1, 1))
    table.putpalette(palette.tobytes())
    return np.asarray(Image.fromarray(colors[None]).quantize(palette=table, dither=Image.Dither.NONE))[0]


def _build_header(first: Image.Image, clip: Clip) -> list[bytes]:
    loop = None if clip.play_count == 1 else max(0, clip.play_count - 1)
    info = {"loop": loop, "duration": 1, "comment": clip.fingerprint, "background": _TRANSPARENT_INDEX}
    return GifImagePlugin.getheader(first, info=info)[0]


def _to_indexed_image(indices: _Uint8Array, colors: _Uint8Array) -> Image.Image:
    image = Image.fromarray(indices)
    image.putpalette(colors.tobytes().ljust(3 * 256, b"\0"))
    return image


def _get_bounding_box(mask: _Mask) -> _Box:
    """At least 1x1, because a frame cannot be empty."""
    left, top, right, bottom = Image.fromarray(mask).getbbox() or (0, 0, 1, 1)
    return slice(top, bottom), slice(left, right)


def _get_opaque_mask(pixels: _Uint8Array) -> _Mask:
    return pixels[..., 3] >= 128


def _get_squared_distance(first: _Uint8Array, second: _Uint8Array) -> NDArray[np.int32]:
    difference = np.subtract(first, second, dtype=np.int32)
    return np.einsum("...c,...c", difference, difference)
