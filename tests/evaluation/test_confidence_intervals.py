import math
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from stylekit.evaluation.statistics import ScoredPair, estimate_mean, summarize_scores

VALUES = [0.3, 0.5, 0.4, 0.9, 0.7]


def create_grid(contents, styles):
    return np.indices((contents, styles)).reshape(2, -1)


@pytest.mark.parametrize(("contents", "styles"), [("abcde", "vwxyz"), ("aaaaa", "vwxyz"), ("abcde", "zzzzz")])
def test_independent_pairs_get_students_interval(contents, styles):
    mean, margin = estimate_mean(VALUES, contents, styles)
    assert (mean - margin, mean + margin) == pytest.approx(stats.ttest_1samp(VALUES, 0).confidence_interval())


def test_more_styles_do_not_narrow_the_interval_if_only_content_matters():
    contents, styles = create_grid(5, 30)
    assert estimate_mean(np.take(VALUES, contents), contents, styles) == pytest.approx(
        estimate_mean(VALUES, "abcde", "zzzzz")
    )


def test_content_and_style_variance_both_widen_the_interval():
    # Omitting a content image moves the mean by 1, a style by 2, and a pair by 1 or 1/3.
    variance = 1 + 4 - 3 / 4 * (2 + 2 / 9)
    assert variance < 4 and estimate_mean([0, 4, 2, 6], "aabb", "yzyz") == pytest.approx(
        (3, 12.7062 * 2), rel=1e-5
    )
    contents, styles = create_grid(3, 3)  # Here each gives 1/3, and the pairs 1/6.
    assert estimate_mean(contents + styles, contents, styles) == pytest.approx(
        (2, 4.30265 * math.sqrt(1 / 2)), rel=1e-5
    )


@pytest.mark.parametrize("stds", [(1, 1, 1), (1, 0, 0.3), (0, 1, 0.3), (0, 0, 1)])
@pytest.mark.parametrize(("shape", "count"), [((4, 4), 16), ((10, 20), 40)])
def test_coverage_is_about_95_percent(shape, count, stds):
    rng, covered_count = np.random.default_rng(0), 0
    contents, styles = rng.permutation(create_grid(*shape), axis=1)[:, :count]
    for _ in range(500):
        content_effects, style_effects, pair_effects = (rng.normal(0, std, count) for std in stds)
        mean, margin = estimate_mean(
            content_effects[contents] + style_effects[styles] + pair_effects, contents, styles
        )
        covered_count += abs(mean) < margin
    assert 0.92 < covered_count / 500 < 0.998


@pytest.mark.parametrize("seed", range(3))
def test_the_estimate_is_invariant_to_order_and_to_swapping_the_clusters(seed):
    rng = np.random.default_rng(seed)
    values, (contents, styles), order = rng.random(12), create_grid(3, 4), rng.permutation(12)
    assert estimate_mean(values[order], styles[order], contents[order]) == pytest.approx(
        estimate_mean(values, contents, styles)
    )


def test_undefined_values_are_none():
    assert estimate_mean([0.5], "a", "z") == (0.5, None)
    assert estimate_mean([1, math.inf], "ab", "yz") == (math.inf, None)
    assert estimate_mean([-math.inf, math.inf], "ab", "yz") == (None, None)


def test_a_constant_difference_is_significant_though_the_intervals_overlap():
    summary = summarize_scores(
        [
            ScoredPair(Path(name), Path("z"), {"a": {"x": x, "t": 1.0}, "b": {"x": x + 0.01, "t": None}})
            for name, x in zip("abcde", VALUES, strict=True)
        ]
    )
    assert summary.means["b"]["x"].margin > 0.2
    assert summary.differences == {"b": {"x": pytest.approx((0.01, 0)), "t": (None, None)}}
