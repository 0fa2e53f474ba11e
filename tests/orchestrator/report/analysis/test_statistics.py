"""The statistical tests, against reference implementations and simulations."""

import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.power import TTestPower

from paretotta.orchestrator.report.analysis.statistics import (
    ImageVarianceEstimator,
    apply_holm_correction,
    compute_sign_flip_p_value,
    estimate_sample_size,
    run_image_test,
    run_paired_test,
)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(25))
def test_paired_test_and_holm_correction_match_scipy_and_statsmodels(seed):
    rng = np.random.default_rng(seed)
    # The differences are rounded so that the sign-flip test has ties.
    differences = rng.normal(rng.normal(), 1, rng.integers(3, 13)).round(1)
    result = run_paired_test(differences)
    t_test = stats.ttest_1samp(differences, 0)
    assert (result.p_t, result.ci_low, result.ci_high) == pytest.approx((t_test.pvalue, *t_test.confidence_interval()))
    exact = stats.permutation_test([(10 * differences).round()], np.sum, permutation_type="samples", n_resamples=np.inf)
    assert result.p_exact == pytest.approx(exact.pvalue)
    assert result.effect_size == pytest.approx(t_test.statistic / len(differences) ** 0.5)
    p_values = (rng.random(8) ** 3).tolist()
    expected_p_values = multipletests(p_values, method="holm")[1]
    assert apply_holm_correction([None, *p_values]) == [None, *map(pytest.approx, expected_p_values)]


@pytest.mark.parametrize("effect_size", [0.1, 0.5, 1.2])
def test_sample_size_matches_power_analysis(effect_size):
    expected = TTestPower().solve_power(effect_size, alpha=0.05, power=0.8)
    assert estimate_sample_size(effect_size) == pytest.approx(expected, abs=1.01)


def test_false_positive_rate_matches_alpha():
    samples = np.random.default_rng(0).normal(size=(2000, 4, 6))
    families = [[run_paired_test(differences) for differences in family] for family in samples]
    tests = [test for family in families for test in family]
    assert np.mean([test.p_t < 0.05 for test in tests]) == pytest.approx(0.05, abs=0.008)
    assert np.mean([test.p_exact < 0.05 for test in tests]) == pytest.approx(2 / 64, abs=0.006)
    has_rejection = [min(apply_holm_correction([test.p_t for test in family])) < 0.05 for family in families]
    assert np.mean(has_rejection) == pytest.approx(0.05, abs=0.015)


def test_sign_flip_test_needs_six_seeds_and_supports_forty():
    p_values = [compute_sign_flip_p_value(np.arange(1.0, seed_count + 1)) for seed_count in (5, 6, 40, 41)]
    assert p_values == [2**-4, 2**-5, 2**-39, None]


@pytest.mark.parametrize("differences", [[0.1 + 0.2 - 0.3], [0.1, 0.2, -0.3], [-0.1, -0.2, 0.3]])
def test_rounding_error_gives_zero_mean_difference(differences):
    assert np.mean(differences) != 0
    assert f"{run_paired_test(np.array(differences)).mean_diff:+}" == "+0.0"


@pytest.mark.parametrize(
    ("image_effect_rate", "seed_std", "noise_rate", "is_seed_interval_sufficient"),
    [(0.1, 0, 0.01, False), (0.1, 0.005, 0.1, False), (0, 0.03, 0.1, True), (0, 0, 0.2, True)],
)
def test_image_interval_covers_true_difference(image_effect_rate, seed_std, noise_rate, is_seed_interval_sufficient):
    """Simulate a method that changes some images in every seed and others at random, with a true difference of 0."""
    rng = np.random.default_rng(0)
    run_count = 600
    image_covered_count = 0
    seed_covered_count = 0
    for _ in range(run_count):
        image_effects = rng.choice(
            [-1, 0, 1], 500, p=[image_effect_rate / 2, 1 - image_effect_rate, image_effect_rate / 2]
        )
        noise = rng.choice([-1, 0, 1], (6, 500), p=[noise_rate / 2, 1 - noise_rate, noise_rate / 2])
        differences = image_effects + noise + rng.normal(0, seed_std, (6, 1))
        image_variance = ImageVarianceEstimator()
        for seed_differences in differences:
            image_variance.add_unit((seed_differences - seed_differences.mean()) / 500, np.zeros(500))
        image_test = run_image_test(differences.mean(1), image_variance)
        paired_test = run_paired_test(differences.mean(1))
        image_covered_count += image_test.ci_images_low < 0 < image_test.ci_images_high
        seed_covered_count += paired_test.ci_low < 0 < paired_test.ci_high
        assert (image_test.p_images < 0.05) == (image_test.ci_images_low * image_test.ci_images_high > 0)
    assert 0.93 < image_covered_count / run_count < 0.985
    assert (seed_covered_count / run_count > 0.92) == is_seed_interval_sufficient
