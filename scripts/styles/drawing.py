"""Seeded drawings in media that the scans lack. Each renders a photo, so that it has edges and flat areas."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageOps
from scipy.ndimage import distance_transform_edt, gaussian_filter, sobel
from skimage.segmentation import find_boundaries, slic

type Array = NDArray[np.float64]

SIDE = 1024
_OVERSAMPLE = 2  # Pillow draws without antialiasing.
# Each palette is ordered from dark to light.
_STONE_PALETTE = [
    (28, 30, 48), (30, 58, 112), (112, 44, 36), (40, 108, 128), (178, 84, 48),
    (104, 150, 140), (214, 150, 70), (226, 182, 140), (238, 218, 176), (248, 242, 226),
]  # fmt: skip
_GLASS_PALETTE = [
    (20, 30, 120), (104, 24, 116), (16, 76, 190), (196, 24, 40), (20, 136, 96),
    (40, 150, 220), (240, 124, 32), (250, 196, 60), (250, 214, 170), (250, 244, 216),
]  # fmt: skip


def draw_pencil(subject: Image.Image, rng: Generator) -> Image.Image:
    """Layers of graphite hatching, one for each step of darkness, and contours, on grainy paper."""
    tone = _compute_tone(subject, 3)
    transmittance = np.ones((SIDE, SIDE))
    for max_tone, angle, count in (
        (0.6, -0.9, 1700),
        (0.38, -0.65, 2400),
        (0.22, 0.6, 3600),
        (0.1, -1.2, 5000),
    ):
        angles = angle + 0.12 * _sample_noise(rng, 60)
        transmittance *= 1 - 0.7 * _draw_strokes(rng, tone < max_tone, angles, count, length=100, width=4)
    angles, strength = _compute_edge_field(tone, 5)
    transmittance *= 1 - _draw_strokes(rng, strength > 0.9, angles, 9000, length=70, width=4)
    graphite = (1 - transmittance) * (1 + 0.2 * _sample_noise(rng, 0.8)) + 0.3 * (1 - tone) ** 4
    return _apply_pigment(graphite, paper=(250, 249, 245), pigment=(34, 34, 38))


def draw_ink(subject: Image.Image, rng: Generator) -> Image.Image:
    """Tapered black brush strokes along the contours, over two gray washes."""
    tone = _compute_tone(subject, 4)
    angles, strength = _compute_edge_field(tone, 12)
    strokes = np.maximum.reduce(
        [
            _draw_strokes(rng, tone < 0.16, angles, 1500, length=90, width=20),
            _draw_strokes(rng, tone < 0.45, angles, 1100, length=80, width=5),
            _draw_strokes(rng, strength > 0.92, angles, 1500, length=110, width=7),
        ]
    )
    bled_tone = tone + 0.025 * _sample_noise(rng, 4)
    wash = gaussian_filter(0.14 * (bled_tone < 0.5) + 0.24 * (bled_tone < 0.28), 1.5)
    ink = np.maximum(np.minimum(3 * strokes, 1), wash * (1 + 0.15 * _sample_noise(rng, 12)))
    return _apply_pigment(ink, paper=(250, 247, 238), pigment=(10, 10, 14))


def draw_mosaic(subject: Image.Image, rng: Generator) -> Image.Image:
    """Roughly square tiles that follow the subject's edges, in dark grout."""
    tone = _compute_tone(subject, 6)
    labels = slic(tone, n_segments=1100, compactness=0.22, channel_axis=None, start_label=0)
    tiles = _fill_segments(rng, labels, tone, _STONE_PALETTE, jitter=0.045)
    return _draw_joints(tiles * (1 + 0.03 * _sample_noise(rng, 1.5))[..., None], labels, 2.2, (58, 50, 46))


def draw_stained_glass(subject: Image.Image, rng: Generator) -> Image.Image:
    """Large panes of saturated, uneven glass, in thick lead."""
    tone = _compute_tone(subject, 10)
    is_seed = np.zeros((SIDE, SIDE), bool)
    is_seed[*rng.integers(SIDE, size=(2, 330))] = True
    rows, columns = distance_transform_edt(~is_seed, return_distances=False, return_indices=True)
    labels = np.unique(rows * SIDE + columns, return_inverse=True)[1]
    panes = _fill_segments(rng, labels, tone, _GLASS_PALETTE, jitter=0.09)
    glow = np.minimum(0.78 + distance_transform_edt(~find_boundaries(labels)) / 55, 1.12)
    return _draw_joints(panes * (glow + 0.04 * _sample_noise(rng, 5))[..., None], labels, 4, (12, 10, 14))


def _compute_tone(subject: Image.Image, sigma: float) -> Array:
    """Luma, equalized to 0-1 and blurred by `sigma` pixels."""
    gray = ImageOps.equalize(ImageOps.fit(subject.convert("L"), (SIDE, SIDE), Image.Resampling.LANCZOS))
    return gaussian_filter(np.asarray(gray) / 255, sigma)


def _sample_noise(rng: Generator, sigma: float) -> Array:
    """Gaussian noise of unit variance, correlated over `sigma` pixels."""
    noise = gaussian_filter(rng.standard_normal((SIDE, SIDE)), sigma)
    return noise / noise.std()


def _compute_edge_field(tone: Array, sigma: float) -> tuple[Array, Array]:
    """The angle along the edges, from the structure tensor, and the gradient magnitude's quantile."""
    gradient = sobel(tone, 1) + 1j * sobel(tone, 0)
    ranks = np.abs(gradient).argsort(None).argsort().reshape(tone.shape)
    return np.angle(gaussian_filter(gradient**2, sigma)) / 2 + np.pi / 2, ranks / tone.size


def _draw_strokes(
    rng: Generator, mask: NDArray[np.bool_], angles: Array, count: int, length: float, width: float
) -> Array:
    """The coverage, 0-1, of tapered strokes along `angles`. Of `count` positions, those in `mask` get one."""
    image = Image.new("L", (SIDE * _OVERSAMPLE,) * 2)
    draw = ImageDraw.Draw(image)
    for x, y in rng.integers(SIDE, size=(count, 2)):
        if not mask[y, x]:
            continue
        pressure = rng.uniform(0.4, 1)
        direction = np.exp(1j * (angles[y, x] + rng.normal(0, 0.06)))
        along = np.linspace(-0.5, 0.5, 11)
        bend = 1j * rng.normal(0, 0.15) * along**2
        spine = complex(x, y) + direction * length * rng.uniform(0.5, 1.3) * (along + bend)
        offsets = 0.5j * direction * width * pressure * np.sqrt(np.cos(np.pi * along).clip(0))
        outline = _OVERSAMPLE * np.concatenate([spine + offsets, (spine - offsets)[::-1]])
        draw.polygon([(point.real, point.imag) for point in outline], round(255 * pressure))
    return np.asarray(image.reduce(_OVERSAMPLE)) / 255


def _fill_segments(
    rng: Generator, labels: NDArray[np.intp], tone: Array, palette: list[tuple[int, int, int]], jitter: float
) -> Array:
    """Give each segment the palette color for its mean tone, which is perturbed by `jitter`."""
    means = np.bincount(labels.ravel(), tone.ravel()) / np.bincount(labels.ravel())
    indices = ((means + rng.normal(0, jitter, means.shape)) * len(palette)).astype(int)
    return (np.take(palette, indices, 0, mode="clip") * rng.uniform(0.9, 1.06, (len(means), 1)))[labels]


def _draw_joints(
    pixels: Array, labels: NDArray[np.intp], radius: float, color: tuple[int, ...]
) -> Image.Image:
    coverage = (radius - distance_transform_edt(~find_boundaries(labels))).clip(0, 1)
    return _blend_colors(pixels, np.array(color), gaussian_filter(coverage, 0.7))


def _apply_pigment(coverage: Array, paper: tuple[int, ...], pigment: tuple[int, ...]) -> Image.Image:
    return _blend_colors(np.array(paper), np.array(pigment), coverage.clip(0, 1))


def _blend_colors(background: Array, foreground: Array, alpha: Array) -> Image.Image:
    pixels = background + (foreground - background) * alpha[..., None]
    return Image.fromarray(pixels.clip(0, 255).round().astype(np.uint8))
