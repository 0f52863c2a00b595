"""Parsing ICC profiles: the tag table, and the curves and matrix of a matrix/TRC profile."""

import struct
from contextlib import suppress

import numpy as np

from stylekit.image.arrays import UINT16_MAX, Planes
from stylekit.image.color import Colors

# From linear sRGB to XYZ under D50, which is the profile connection space.
_SRGB_TO_XYZ = np.array(
    [[0.43607, 0.38515, 0.14307], [0.22249, 0.71687, 0.06061], [0.01392, 0.09708, 0.7141]]
)


def parse_icc_tags(profile: bytes) -> dict[bytes, bytes]:
    """Map each tag's signature to its data."""
    count = int.from_bytes(profile[128:132], "big")
    table = struct.iter_unpack(">4sII", profile[132 : 132 + 12 * count])
    return {name: profile[start : start + length] for name, start, length in table}


def parse_matrix_profile(profile: bytes, is_grayscale: bool) -> tuple[Planes, Planes] | None:
    """Return a linearization table per channel, indexed by uint16, and the matrix to linear sRGB.

    The matrix multiplies row vectors. Editors' working spaces (Adobe RGB, ProPhoto, P3) have this form.
    Return None for a profile that is malformed or defined by lookup tables.
    """
    with suppress(KeyError, IndexError, ValueError, struct.error):
        tags, signal = parse_icc_tags(profile), np.linspace(0, 1, UINT16_MAX + 1)
        if b"A2B0" in tags:  # It overrides the curves.
            return None
        names = [b"kTRC"] * 3 if is_grayscale else [b"rTRC", b"gTRC", b"bTRC"]
        curves = np.array([_evaluate_curve(tags[name], signal) for name in names])
        # Map the profile's black point to 0, as Pillow does.
        curves = (curves - curves[:, :1]) / (1 - curves[:, :1]).clip(1e-3)
        matrix = np.eye(3)
        if not is_grayscale:
            primaries = np.array(
                [_parse_fixed_point(tags[name][8:20]) for name in (b"rXYZ", b"gXYZ", b"bXYZ")]
            )
            matrix = np.linalg.solve(_SRGB_TO_XYZ, primaries.T)
        return curves.astype(np.float32), matrix.T.astype(np.float32)
    return None


def _evaluate_curve(tag: bytes, signal: Colors) -> Colors:
    """Evaluate a `curv` or `para` tag at `signal`, as ICC.1 defines them."""
    if tag.startswith(b"curv"):
        points = np.frombuffer(tag, ">u2", int.from_bytes(tag[8:12], "big"), 12)
        if len(points) < 2:
            return signal ** (points[0] / 256 if len(points) else 1)
        return np.interp(signal, np.linspace(0, 1, len(points)), points / UINT16_MAX)
    function_type = tag[9]
    parameters = _parse_fixed_point(tag[12 : 12 + 4 * (1, 3, 4, 5, 7)[function_type]]).tolist()
    g, a, b, c, d, e, f = parameters + [1, 1, 0, 0, 0, 0, 0][len(parameters) :]
    power = (a * signal + b).clip(0) ** g
    return power + c if function_type < 3 else np.where(signal >= d, power + e, c * signal + f)


def _parse_fixed_point(data: bytes) -> Colors:
    return np.frombuffer(data, ">i4") / 65_536
