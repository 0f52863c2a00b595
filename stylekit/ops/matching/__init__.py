"""Feature distribution matching: exact, as in the EFDM paper, and by curves fitted to samples."""

from stylekit.ops.matching.matchers import MATCHERS, compute_mean_std, efdm, straight_through

__all__ = ["MATCHERS", "compute_mean_std", "efdm", "straight_through"]
