"""The definition of each of the EFDM paper's five matchers. It needs no torch, so any runtime can read it."""

from typing import NamedTuple

from stylekit.config.schema import MatcherName


class MatcherSwitches(NamedTuple):
    """Each is 0 or 1. An exported graph cannot branch, so it takes them as a tensor, in this order."""

    uses_ranks: int
    """Each content value becomes the style value of equal rank, which transfers every moment."""
    uses_std: int
    """The content is scaled to the style's standard deviation."""
    uses_mean: int
    """The content is shifted to the style's mean."""
    keeps_ties: int
    """Equal content values share their highest rank."""


MATCHER_SWITCHES: dict[MatcherName, MatcherSwitches] = {
    "efdm": MatcherSwitches(uses_ranks=1, uses_std=1, uses_mean=1, keeps_ties=0),
    "hm": MatcherSwitches(uses_ranks=1, uses_std=1, uses_mean=1, keeps_ties=1),
    "adain": MatcherSwitches(uses_ranks=0, uses_std=1, uses_mean=1, keeps_ties=0),
    "adamean": MatcherSwitches(uses_ranks=0, uses_std=0, uses_mean=1, keeps_ties=0),
    "adastd": MatcherSwitches(uses_ranks=0, uses_std=1, uses_mean=0, keeps_ties=0),
}
