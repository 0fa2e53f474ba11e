"""The options of the update loop, against the reference loop."""

import pytest
import torch
from edge_case_models import MODEL_FACTORIES
from reference_loop import DIRECTIONS_BY_UPDATE, ReferenceLoop, assert_same_logits, get_norm_parameters
from trace_networks import BATCHES, LEARNING_RATES_BY_NORM, create_network

from paretotta.methods import adapt, entropy
from paretotta.methods.errors import MethodError


@pytest.mark.parametrize("norm", LEARNING_RATES_BY_NORM)
@pytest.mark.parametrize(("batch_size", "ng"), [(16, 3), (13, 4), (16, 5)])
def test_paretosam_matches_reference_on_uneven_filtered_groups(norm, batch_size, ng):
    batches = BATCHES[:, :batch_size]
    lr = LEARNING_RATES_BY_NORM[norm]
    margin = float(entropy(adapt(create_network(norm), "tent")(batches[0])).quantile(0.8))
    reference = ReferenceLoop(create_network(norm), descend="pareto", perturb="pareto", lr=lr, ng=ng, margin=margin)
    adapter = adapt(create_network(norm), "sar+paretosam", lr=lr, ng=ng, entropy_margin=margin, recovery_threshold=0)
    assert_same_logits(adapter, reference, batches)
    ascent_sizes = reference.group_sizes[::2]
    descent_sizes = reference.group_sizes[1::2]
    assert any(min(sizes) < max(sizes) > 1 for sizes in ascent_sizes)
    assert any(
        batch_size > sum(ascent) > sum(descent) for ascent, descent in zip(ascent_sizes, descent_sizes, strict=True)
    )


SELECTORS_BY_PATTERN = {
    "norm": get_norm_parameters,
    "all": lambda model: list(model.parameters()),
    "3.*, 8.*": lambda model: [*model[3].parameters(), *model[8].parameters()],
    "*.bias": lambda model: [model[1].bias, model[4].bias, model[8].bias],
    "norm,8": lambda model: [*get_norm_parameters(model), *model[8].parameters()],
    "[14].weight": lambda model: [model[1].weight, model[4].weight],
}


@pytest.mark.parametrize("norm", LEARNING_RATES_BY_NORM)
@pytest.mark.parametrize("update", DIRECTIONS_BY_UPDATE)
@pytest.mark.parametrize("pattern", SELECTORS_BY_PATTERN)
def test_parameter_selection_matches_reference(pattern, update, norm):
    reference = ReferenceLoop(
        create_network(norm), **DIRECTIONS_BY_UPDATE[update], lr=1e-3, select_parameters=SELECTORS_BY_PATTERN[pattern]
    )
    adapter = adapt(create_network(norm), f"tent{update}", lr=1e-3, ng=4, parameters=pattern)
    assert_same_logits(adapter, reference, BATCHES[:4])
    assert adapter.provenance["adapted_parameters"] == sum(parameter.numel() for parameter in reference.parameters)


@pytest.mark.parametrize("norm", LEARNING_RATES_BY_NORM)
@pytest.mark.parametrize("update", DIRECTIONS_BY_UPDATE)
@pytest.mark.parametrize(
    "options",
    [
        {"steps": 3},
        {"score": "after"},
        {"weight_decay": 0.5},
        {"steps": 2, "score": "after", "optimizer": "adam", "weight_decay": 0.1},
    ],
    ids=str,
)
def test_steps_score_and_weight_decay_match_reference(options, update, norm):
    reference = ReferenceLoop(create_network(norm), **DIRECTIONS_BY_UPDATE[update], lr=1e-3, **options)
    assert_same_logits(adapt(create_network(norm), f"tent{update}", lr=1e-3, ng=4, **options), reference, BATCHES[:4])


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("name", ["compiled_module", "data_parallel"])
def test_patterns_ignore_wrapper_prefixes(name):
    assert adapt(MODEL_FACTORIES[name](), "tent", parameters="stem.*,head.bias").provenance["adapted_tensors"] == 5


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("stem.*,haed.*", r"'haed\.\*' matches none.*head\.bias"),
        (["stem", "head"], "one comma-separated string"),
        (" , ", "one comma-separated string"),
        ("norm,auxiliary.weight", "never uses what 'auxiliary.weight' selects"),
    ],
)
def test_empty_parameter_selection_is_rejected(value, message):
    with pytest.raises(MethodError, match=message):
        adapt(MODEL_FACTORIES["unused_layer"](), "tent", parameters=value)(torch.rand(2, 3, 12, 12))
