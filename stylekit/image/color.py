"""Color space conversion to sRGB, for still images and video. HDR transfer curves follow ITU-R BT.2100."""

import io
import math
from functools import lru_cache
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

if TYPE_CHECKING:
    from PIL.ImageCms import ImageCmsTransform

Colors = NDArray[np.float64]
Primaries = tuple[float, ...]  # The x and y of white, red, green and blue.
Curve = Literal["sRGB", "PQ", "HLG"] | float  # A float is a gamma exponent.

_D65 = (0.3127, 0.329)
_SRGB = (*_D65, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)
_P3 = (0.68, 0.32, 0.265, 0.69, 0.15, 0.06)
# Keyed by ITU-T H.273 code point. Other codes are SDR television, which players display unconverted.
_PRIMARIES = {9: (*_D65, 0.708, 0.292, 0.17, 0.797, 0.131, 0.046), 11: (0.314, 0.351, *_P3), 12: _D65 + _P3}
_CURVES: dict[int, Curve] = {8: 1.0, 16: "PQ", 17: 2.6, 18: "HLG"}
_BRADFORD = np.array([[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]])
_REFERENCE_WHITE = 203  # In nits (BT.2408).
_KNEE = 0.5  # Fraction of reference white above which luminance is compressed to preserve highlight detail.
_LUT_SIDE = 65
_PEAK_SAMPLES_PER_SIDE, _PEAK_QUANTILE = 256, 0.999  # The quantile ignores ringing and hot pixels.


class ColorSpace(NamedTuple):
    """The color encoding of an image. A usable ICC `profile` overrides the other fields."""

    primaries: Primaries = _SRGB
    curve: Curve = "sRGB"
    profile: bytes | None = None
    peak: float = math.inf  # The HDR luminance that is mapped to white, relative to reference white.

    @classmethod
    def from_code_points(cls, primaries: int, transfer: int, profile: bytes | None = None) -> ColorSpace:
        """Build from the H.273 code points that video streams, nclx and cICP use."""
        space = cls(_PRIMARIES.get(primaries, _SRGB), _CURVES.get(transfer, "sRGB"))
        # A profile next to HDR code points is only a fallback for programs that do not support them.
        return space if space.is_hdr else space._replace(profile=profile)

    @classmethod
    def from_chromaticities(cls, primaries: Primaries | None, gamma: float | None) -> ColorSpace:
        """Build from a file's explicit values, ignoring those that are invalid or approximate sRGB."""
        space = cls()
        if primaries and _are_valid_primaries(primaries) and not np.allclose(primaries, _SRGB, atol=0.002):
            space = space._replace(primaries=primaries)
        if gamma and 0.2 <= gamma <= 5 and abs(gamma - 2.2) > 0.05:
            space = space._replace(curve=gamma)
        return space

    @property
    def is_hdr(self) -> bool:
        return self.curve in ("PQ", "HLG")

    def fit_peak(self, pixels: NDArray[np.unsignedinteger]) -> ColorSpace:
        """Limit tone mapping to the range that a still's (H, W, channels) `pixels` use."""
        row_step, column_step = (-(-side // _PEAK_SAMPLES_PER_SIDE) for side in pixels.shape[:2])
        signal = pixels[::row_step, ::column_step, :3] / np.iinfo(pixels.dtype).max
        linear = convert_linear_to_srgb(linearize(signal, self.curve), self.primaries, peak=1)
        return self._replace(peak=max(1.0, float(np.quantile(linear.max(-1), _PEAK_QUANTILE))))


ADOBE_RGB = ColorSpace((*_D65, 0.64, 0.33, 0.21, 0.71, 0.15, 0.06), 563 / 256)


def to_srgb(image: Image.Image, space: ColorSpace) -> Image.Image:
    """Convert an 8-bit image to sRGB in mode RGB or RGBA. May modify `image` in place, to avoid a copy."""
    if image.mode == "LA":
        colors = to_srgb(image.getchannel("L"), space)
        colors.putalpha(image.getchannel("A"))
        return colors
    if space.profile and (transform := _build_icc_transform(space.profile, image.mode)):
        if not image.mode.startswith("RGB"):
            return transform.apply(image)
        return image if _is_identity(transform) else transform.apply_in_place(image)
    if not image.mode.startswith("RGB"):
        image = image.convert("RGB")
    if not isinstance(space.curve, str):  # Gamma is applied separately: the 3-D LUT is too coarse in shadows.
        values = (255 * encode_srgb(np.linspace(0, 1, 256) ** space.curve)).round().astype(int).tolist()
        image = image.point(3 * values + list(range(256)) * (image.mode == "RGBA"))
    if space.is_hdr or space.primaries != _SRGB:
        image = image.filter(
            _build_conversion_lut(space.primaries, space.curve if space.is_hdr else "sRGB", space.peak)
        )
    return image


def is_srgb(space: ColorSpace, mode: str) -> bool:
    """Whether `to_srgb` would leave the values as they are."""
    if space.profile and (transform := _build_icc_transform(space.profile, mode)):
        return _is_identity(transform)
    return space._replace(profile=None) == ColorSpace()


def has_usable_profile(space: ColorSpace, mode: str) -> bool:
    return bool(space.profile and _build_icc_transform(space.profile, mode))


def linearize(signal: Colors, curve: Curve) -> Colors:
    return (
        {"sRGB": _decode_srgb, "PQ": _decode_pq, "HLG": _decode_hlg}[curve](signal)
        if isinstance(curve, str)
        else signal**curve
    )


def convert_linear_to_srgb(linear: Colors, primaries: Primaries, peak: float) -> Colors:
    """Convert to sRGB primaries, and compress the highlights so that `peak` becomes white."""
    linear = linear @ np.linalg.solve(_compute_cone_matrix(_SRGB), _compute_cone_matrix(primaries)).T
    if peak > 1:  # Extended Reinhard above the knee. One factor for all three channels preserves hue.
        knee = max(_KNEE, 1 / peak)  # A low peak needs little headroom.
        max_channel = linear.max(-1, keepdims=True).clip(knee)
        excess, max_excess = (max_channel - knee) / (1 - knee), (peak - knee) / (1 - knee)
        compressed = excess * (1 + excess / max_excess**2) / (1 + excess)
        linear *= (knee + (1 - knee) * compressed) / max_channel
    return linear


@lru_cache(maxsize=8)
def _build_icc_transform(profile: bytes, mode: str) -> ImageCmsTransform | None:
    from PIL import ImageCms

    try:
        output_mode = "RGBA" if mode == "RGBA" else "RGB"
        return ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, output_mode)
    except ImageCms.PyCMSError:  # Viewers also ignore a profile that is damaged or meant for another mode.
        return None


@lru_cache(maxsize=8)
def _is_identity(transform: ImageCmsTransform) -> bool:
    """Whether `transform` changes no value by more than 1. Most profiles are variants of sRGB."""
    probe = Image.fromarray((255 * build_rgb_lattice(18)).round().astype(np.uint8).reshape(1, -1, 3))
    probe = probe.convert(transform.input_mode)
    return bool(
        np.abs(
            np.asarray(transform.apply(probe), int) - np.asarray(probe.convert(transform.output_mode))
        ).max()
        <= 1
    )


@lru_cache(maxsize=4)
def _build_conversion_lut(primaries: Primaries, curve: Curve, peak: float) -> ImageFilter.Color3DLUT:
    linear = convert_linear_to_srgb(
        linearize(build_rgb_lattice(_LUT_SIDE), curve), primaries, 1 if curve == "sRGB" else peak
    )
    # Pillow clips after interpolating, so unclipped entries keep colors on the gamut boundary accurate.
    return ImageFilter.Color3DLUT(
        _LUT_SIDE, (np.sign(linear) * encode_srgb(np.abs(linear))).astype(np.float32)
    )


def build_rgb_lattice(side: int) -> Colors:
    values = np.linspace(0, 1, side)
    return np.stack(np.meshgrid(values, values, values, indexing="ij")[::-1], -1)  # Red varies fastest.


def _compute_cone_matrix(primaries: Primaries) -> Colors:
    """Return the matrix from linear RGB to Bradford cone responses, adapted to the white point."""
    x, y = np.reshape(primaries, (4, 2)).T
    cones = _BRADFORD @ np.stack([x, y, 1 - x - y])
    colors = cones[:, 1:] / cones[:, :1]
    return colors * np.linalg.solve(colors, np.ones(3))


def _are_valid_primaries(primaries: Primaries) -> bool:
    """Whether the white point lies inside the triangle of red, green and blue."""
    if len(primaries) != 8 or not np.isfinite(primaries).all():
        return False
    points = np.vstack([np.reshape(primaries, (4, 2)).T, np.ones(4)])
    corners, white = points[:, 1:], points[:, 0]
    return bool(abs(np.linalg.det(corners)) > 0.01 and np.linalg.solve(corners, white).min() > 0.01)


def encode_srgb(linear: Colors) -> Colors:
    return np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


def _decode_srgb(signal: Colors) -> Colors:
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def _decode_pq(signal: Colors) -> Colors:
    root = signal ** (1 / 78.84375)
    normalized = ((root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
    return 10_000 / _REFERENCE_WHITE * normalized


def _decode_hlg(signal: Colors) -> Colors:
    """Apply the inverse OETF, then the OOTF of a 1,000-nit display."""
    scene = np.where(
        signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    )
    return 1000 / _REFERENCE_WHITE * scene * (scene @ [0.2627, 0.678, 0.0593])[..., None] ** 0.2
