"""Each source's mean scores and its paired differences from the first, with confidence intervals."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

CONFIDENCE = 0.95


class Estimate(NamedTuple):
    """The confidence interval is `mean` ± `margin`. An undefined value is None."""

    mean: float | None = None
    margin: float | None = None


type Scores = dict[str, float | None]  # By metric.
type Estimates = dict[str, Estimate]


def estimate_mean(
    values: Sequence[float], contents: Sequence[Hashable], styles: Sequence[Hashable]
) -> Estimate:
    """A two-way cluster jackknife, since pairs that share a content or style image are correlated.

    A bootstrap's percentile interval is too narrow for the few images that most comparisons have.
    """
    if not all(map(math.isfinite, values)):  # Such as the PSNR of an unchanged image.
        total = sum(values)
        return Estimate(None if math.isnan(total) else total)
    mean, counts = fmean(values), [count for count in (len(set(contents)), len(set(styles))) if count > 1]
    if not counts:
        return Estimate(mean)
    residuals = np.array(values) - mean
    by_content, by_style, by_pair = (
        _compute_jackknife_variance(residuals, labels) for labels in (contents, styles, range(len(values)))
    )
    # Both cluster terms include the per-pair variance. Subtracting it can overshoot in a small sample.
    variance = max(by_content + by_style - by_pair, by_content, by_style)
    return Estimate(mean, float(stdtrit(min(counts) - 1, (1 + CONFIDENCE) / 2)) * math.sqrt(variance))


def _compute_jackknife_variance(residuals: NDArray[np.float64], labels: Sequence[Hashable]) -> float:
    """The variance of the mean, estimated by omitting the values of one label at a time."""
    indices = {label: index for index, label in enumerate(dict.fromkeys(labels))}
    if len(indices) == 1:
        return 0.0
    groups = [indices[label] for label in labels]
    shifts = np.bincount(groups, residuals) / (len(groups) - np.bincount(groups))
    return float(shifts @ shifts) * (1 - 1 / len(indices))


class ScoredPair(NamedTuple):
    content: Path
    style: Path
    scores: dict[str, Scores]  # By source.


@dataclass
class Summary:
    baseline: str
    means: dict[str, Estimates]
    differences: dict[str, Estimates]  # Each other source's scores, minus the baseline's.


def summarize_scores(pairs: list[ScoredPair]) -> Summary:
    contents, styles = [pair.content for pair in pairs], [pair.style for pair in pairs]
    baseline, *others = pairs[0].scores
    metrics = list(pairs[0].scores[baseline])

    def get_scores(source: str, metric: str) -> list[float]:
        """NaN represents a missing score, and propagates through a subtraction."""
        scores = (pair.scores[source][metric] for pair in pairs)
        return [float("nan") if score is None else score for score in scores]

    def estimate_source_mean(source: str, metric: str) -> Estimate:
        return estimate_mean(get_scores(source, metric), contents, styles)

    def estimate_difference(source: str, metric: str) -> Estimate:
        score_pairs = zip(get_scores(source, metric), get_scores(baseline, metric), strict=True)
        return estimate_mean(
            [score - baseline_score for score, baseline_score in score_pairs], contents, styles
        )

    return Summary(
        baseline,
        {
            source: {name: estimate_source_mean(source, name) for name in metrics}
            for source in (baseline, *others)
        },
        {source: {name: estimate_difference(source, name) for name in metrics} for source in others},
    )
