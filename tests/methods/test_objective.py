"""The hooks of `Objective`, against the reference loop."""

import pytest
import torch
from edge_case_models import SmallCnn, create_cnn_with_forward
from reference_loop import DIRECTIONS_BY_UPDATE, ReferenceLoop, assert_same_logits
from torch import nn
from trace_networks import BATCHES, LEARNING_RATES_BY_NORM, create_network

from paretotta.methods import Objective, adapt, entropy
from paretotta.methods.errors import MethodError


def compute_diversity_loss(logits):
    mean_probabilities = logits.softmax(1).mean(0)
    return (mean_probabilities * mean_probabilities.log()).sum()


class InformationMaximization(Objective):
    def losses(self, images, logits, forward):
        return entropy(logits), None

    def batch_loss(self, images, logits, forward):
        return compute_diversity_loss(logits)


@pytest.mark.parametrize("norm", LEARNING_RATES_BY_NORM)
@pytest.mark.parametrize("update", DIRECTIONS_BY_UPDATE)
def test_batch_loss_bypasses_solver(update, norm):
    directions = DIRECTIONS_BY_UPDATE[update]
    adapter = adapt(create_network(norm), InformationMaximization, lr=1e-3, ng=4, **directions)
    reference = ReferenceLoop(create_network(norm), **directions, lr=1e-3, compute_batch_loss=compute_diversity_loss)
    assert_same_logits(adapter, reference, BATCHES[:4])
    if norm == "gn" and directions["descend"] == "pareto":
        assert adapter.provenance["gradient_path"] == "one-pass"


@pytest.mark.parametrize("descend", ["mean", "pareto"])
@pytest.mark.parametrize("keeps_samples", [False, True])
def test_batch_loss_can_be_only_loss(descend, keeps_samples):
    class BatchLossOnly(InformationMaximization):
        def losses(self, images, logits, forward):
            return logits.new_zeros(len(logits)), torch.full((len(logits),), keeps_samples)

    reference = ReferenceLoop(
        create_network("gn"),
        lr=1e-3,
        compute_losses=lambda logits: 0 * entropy(logits),
        compute_batch_loss=compute_diversity_loss,
    )
    assert_same_logits(adapt(create_network("gn"), BatchLossOnly, lr=1e-3, descend=descend), reference, BATCHES[:4])


class MemoryBankObjective(Objective):
    """Steps after every second batch, on the first five images of each of the last two batches."""

    def setup(self, forward, weights):
        self.bank = []

    def choose_images(self, images, logits, forward):
        self.bank.append(images[:5])
        return torch.cat(self.bank[-2:]) if len(self.bank) % 2 == 0 else None

    def losses(self, images, logits, forward):
        return entropy(logits), None


@pytest.mark.parametrize("norm", LEARNING_RATES_BY_NORM)
@pytest.mark.parametrize("update", DIRECTIONS_BY_UPDATE)
def test_step_uses_chosen_images(update, norm):
    directions = DIRECTIONS_BY_UPDATE[update]
    reference = ReferenceLoop(create_network(norm), **directions, lr=1e-2)
    adapter = adapt(create_network(norm), MemoryBankObjective, lr=1e-2, ng=4, **directions)
    for index in range(6):
        torch.testing.assert_close(adapter(BATCHES[index]), reference.model(BATCHES[index]), rtol=0, atol=1e-9)
        if index % 2:
            reference.batch_index = index
            reference(BATCHES[index - 1 : index + 1, :5].flatten(0, 1))
    assert not torch.equal(adapter.weights.theta, adapter.weights.source)


class PrototypeObjective(Objective):
    def setup(self, forward, weights):
        self.prototypes = forward.classifier.weight.detach().clone()

    def losses(self, images, logits, forward):
        return entropy(forward.features(logits) @ self.prototypes.T + forward.classifier.bias), None

    def after_step(self, step):
        self.features = step.first.features


def test_objective_accesses_features_and_classifier():
    adapter = adapt(create_network("gn"), PrototypeObjective, lr=1e-3, ng=4, descend="pareto")
    logits = adapter(BATCHES[0])
    torch.testing.assert_close(adapter.model[-1](adapter.objective.features), logits)
    adapter.reset()
    assert_same_logits(adapter, ReferenceLoop(create_network("gn"), descend="pareto", lr=1e-3), BATCHES[:4])
    assert adapter.provenance["gradient_path"] == "one-pass"


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (
            create_cnn_with_forward(SmallCnn.forward, unused=nn.Linear(2, 2)),
            "took unused for the classifier, but the logits come from head",
        ),
        (nn.Sequential(SmallCnn(), nn.Unflatten(1, (5, 1)), nn.Conv1d(5, 5, 1), nn.Flatten()), "from no linear layer"),
        (
            nn.Sequential(nn.GroupNorm(1, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten()),
            "do not come from a torch.nn.Linear",
        ),
    ],
)
def test_incorrect_classifier_is_rejected(model, message):
    with pytest.raises(MethodError, match=message):
        adapt(model, PrototypeObjective)(torch.rand(4, 3, 12, 12))


@pytest.mark.parametrize(
    ("hooks", "message"),
    [
        ({"losses": lambda self, images, logits, forward: (logits, None)}, r"shape \(16,\), got \(16, 10\)"),
        (
            {"losses": lambda self, images, logits, forward: (logits[:, 0], logits[:, 0])},
            "bool mask.*got torch.float64",
        ),
        ({"batch_loss": lambda self, images, logits, forward: logits[0]}, r"a scalar, got shape \(10,\)"),
    ],
)
def test_invalid_hook_result_is_rejected(hooks, message):
    with pytest.raises(MethodError, match=rf"Invalid\.\w+\(\) must return.*{message}"):
        adapt(create_network("gn"), type("Invalid", (InformationMaximization,), hooks))(BATCHES[0])
