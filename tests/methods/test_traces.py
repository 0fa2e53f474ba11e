"""Comparisons with logits that the baselines' published code and a reference Pareto update gave on two networks."""

import numpy as np
import pytest
from trace_networks import BATCHES, DATA_DIRECTORY, LEARNING_RATES_BY_NORM, TRACES, create_network, run_batches

from paretotta.methods import adapt
from paretotta.methods.registry.catalog import METHODS

RECORDED_BATCH_INDICES = [0, 1, 5, 11]
REFERENCE_CASES = {
    **{name: (name, {}) for name in ("source", "tent", "sar", "tent+sam", "tent+pareto")},
    **{name: (name, {}) for name in ("tent+paretosam", "sar+paretosam")},
    "tent-adam": ("tent", {"optimizer": "adam"}),
    "sar-margin-0.3": ("sar", {"entropy_margin": 0.3}),
    "eta": ("eta", {"diversity_margin": 0.4}),
    "perturb-mean": ("tent+paretosam", {"perturb": "mean"}),
    "descend-mean": ("tent+paretosam", {"descend": "mean"}),
}
# tests/data/README.md says how these were recorded.
PUBLISHED_CASES = {
    "tent": ("tent", {}),
    "sar": ("sar", {}),
    "eata": ("eata", {"diversity_margin": 0.4, "fisher_alpha": 50}),
    "rdumb": ("rdumb", {"reset_every": 4}),
    "deyo": ("deyo", {"plpd_threshold": 0.05}),
    "roid": ("roid", {"optimizer": "nesterov"}),
    # Some batches are confident, but not the first: its gradient would be zero, and Adam would amplify the rounding.
    "cotta-mixed": ("cotta", {"optimizer": "adam", "confidence_threshold": 0.67}),
    "cotta-augmented": ("cotta", {"optimizer": "adam", "confidence_threshold": 1}),
}


@pytest.mark.parametrize("norm", LEARNING_RATES_BY_NORM)
@pytest.mark.parametrize("name", REFERENCE_CASES)
def test_logits_match_reference_trace(norm, name):
    method, options = REFERENCE_CASES[name]
    logits = run_batches(adapt(create_network(norm), method, lr=LEARNING_RATES_BY_NORM[norm], ng=16, **options))
    np.testing.assert_allclose(logits[RECORDED_BATCH_INDICES], TRACES[f"{norm}/logits/{name}"], rtol=0, atol=1e-6)


@pytest.mark.parametrize("norm", LEARNING_RATES_BY_NORM)
@pytest.mark.parametrize("name", PUBLISHED_CASES)
def test_logits_match_published_code(norm, name):
    method, options = PUBLISHED_CASES[name]
    logits = run_batches(
        adapt(
            create_network(norm), method, lr=LEARNING_RATES_BY_NORM[norm], source_data=BATCHES[:3].flip(-1), **options
        )
    )[RECORDED_BATCH_INDICES]
    np.testing.assert_allclose(logits, np.load(DATA_DIRECTORY / "peers.npz")[f"{norm}/{name}"], rtol=0, atol=1e-6)
    # The comparison is meaningful only if adaptation changed the logits.
    unadapted_logits = run_batches(adapt(create_network(norm), method, lr=0, source_data=BATCHES[:1], **options))[
        RECORDED_BATCH_INDICES
    ]
    assert (logits - unadapted_logits).abs().max() > 1e-4


ADDITIONAL_BASELINE_OPTIONS = {
    "pl": {"pseudo_label_threshold": 0.7},
    "rpl": {"optimizer": "nesterov"},
    "come": {"uncertainty_mass": 1000},
    "cmf": {"optimizer": "nesterov"},
    "shot": {},
    "sotta": {"optimizer": "adam", "bank_size": 16, "bank_threshold": 0.6},
    "rotta": {"optimizer": "adam", "bank_size": 32},
    "t3a": {"supports": 5},
    "lame": {},
    "alpha-bn": {},
}


@pytest.mark.parametrize(
    ("norm", "name"),
    [
        (norm, name)
        for name in ADDITIONAL_BASELINE_OPTIONS
        for norm in LEARNING_RATES_BY_NORM
        if norm == "bn" or name not in ("rotta", "alpha-bn")
    ],
)
def test_additional_baseline_matches_published_code(norm, name):
    logits = run_batches(
        adapt(create_network(norm), name, lr=LEARNING_RATES_BY_NORM[norm], **ADDITIONAL_BASELINE_OPTIONS[name])
    )[RECORDED_BATCH_INDICES]
    # LAME's code returns probabilities.
    actual = logits.log_softmax(2) if name == "lame" else logits
    np.testing.assert_allclose(actual, np.load(DATA_DIRECTORY / "peers.npz")[f"{norm}/{name}"], rtol=0, atol=1e-6)
    has_steps = "lr" in METHODS[name].options
    unadapted_logits = run_batches(
        adapt(create_network(norm), name if has_steps else "source", lr=0, **ADDITIONAL_BASELINE_OPTIONS[name])
    )[RECORDED_BATCH_INDICES]
    assert (logits - unadapted_logits).abs().max() > 2e-5
