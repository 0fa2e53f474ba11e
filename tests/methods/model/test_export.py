"""The exported model and its BatchNorm statistics."""

import pickle

import pytest
import torch
from edge_case_models import IMAGES, MODEL_FACTORIES, SmallCnn
from torch import nn
from trace_networks import BATCHES, create_network, run_batches

from paretotta.methods import adapt

SHIFTED_BATCHES = 0.3 * BATCHES + 0.6


def load_into_new_network(exported):
    model = create_network("bn")
    model.load_state_dict(exported.state_dict())
    return model


@pytest.mark.parametrize("method", ["norm", "tent", "tent+paretosam", "roid", "deyo", "cotta"])
def test_export_has_test_image_statistics(method):
    adapter = adapt(create_network("bn"), method, lr=1e-3, views=2)
    images = SHIFTED_BATCHES.flatten(0, 1)
    run_batches(adapter, SHIFTED_BATCHES)
    exported = load_into_new_network(adapter.export())
    # The first layer's input is independent of θ. Augmented and perturbed passes do not update the statistics.
    feature_maps = torch.stack([exported[0](batch) for batch in SHIFTED_BATCHES]).detach()
    tolerance = {"rtol": 0, "atol": 1e-3 if method == "cotta" else 1e-12}
    torch.testing.assert_close(exported[1].running_mean, feature_maps.mean((0, 1, 3, 4)), **tolerance)
    torch.testing.assert_close(exported[1].running_var, feature_maps.var((1, 3, 4)).mean(0), **tolerance)
    scoring_model = load_into_new_network(exported).train() if method == "cotta" else adapter.model
    adapted_predictions = scoring_model(images).argmax(1)
    assert (exported(images).argmax(1) == adapted_predictions).double().mean() > 0.9
    assert (create_network("bn")(images).argmax(1) == adapted_predictions).double().mean() < 0.5


def test_running_statistics_track_latest_domain():
    adapter = adapt(create_network("bn"), "norm")
    run_batches(adapter, torch.cat([BATCHES, SHIFTED_BATCHES.repeat(8, 1, 1, 1, 1)]))
    exported = adapter.export()
    expected = exported[0](SHIFTED_BATCHES.flatten(0, 1)).mean((0, 2, 3))
    assert (exported[1].running_mean - expected).norm() < 0.02 * expected.norm()


def test_export_is_independent_of_adapter():
    adapter = adapt(create_network("bn").float(), "tent+pareto", lr=0.1)
    run_batches(adapter, SHIFTED_BATCHES[:3])
    state = adapter.state_dict()
    exported = adapter.export()
    assert b"paretotta" not in pickle.dumps(exported)
    assert (exported.training, exported[1].training, exported[1].momentum) == (False, False, 0.1)
    assert all(parameter.requires_grad and parameter.is_contiguous() for parameter in exported.parameters())
    single_image_logits = exported(SHIFTED_BATCHES[0, :1].float())
    expected = adapter(SHIFTED_BATCHES[3])
    torch.testing.assert_close(exported(SHIFTED_BATCHES[0].float())[:1], single_image_logits)
    for parameter in exported.parameters():
        nn.init.zeros_(parameter)
    adapter.load_state_dict(state)
    assert torch.equal(adapter(SHIFTED_BATCHES[3]), expected)


def test_running_statistics_reset_and_resume():
    adapter = adapt(create_network("bn"), "tent")
    resumed = adapt(create_network("bn"), "tent")
    run_batches(adapter, SHIFTED_BATCHES[:3])
    resumed.load_state_dict(adapter.state_dict())
    run_batches(adapter, BATCHES[:3])
    run_batches(resumed, BATCHES[:3])
    torch.testing.assert_close(resumed.export().state_dict(), adapter.export().state_dict(), rtol=0, atol=0)
    adapter.reset()
    torch.testing.assert_close(adapter.export().state_dict(), create_network("bn").state_dict(), rtol=0, atol=0)


def test_final_single_image_batch_uses_source_statistics():
    model = nn.Sequential(nn.Flatten(), nn.Linear(192, 10), nn.BatchNorm1d(10)).double().eval()
    adapter = adapt(model, "norm")
    run_batches(adapter, SHIFTED_BATCHES)
    torch.testing.assert_close(adapter(BATCHES[0, :1]), model(BATCHES[0, :1]))
    assert not torch.equal(adapter.export()[2].running_mean, model[2].running_mean)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "name", ["closure_forward", "closure_hooks", "pruned_weights", "merged_lora", "compiled_forward"]
)
def test_edge_case_export_matches_next_prediction(name):
    adapter = adapt(MODEL_FACTORIES[name](), "tent", lr=0.1)
    run_batches(adapter, IMAGES[:2])
    exported = adapter.export()
    expected = adapter(IMAGES[2])
    with torch.compiler.set_stance("force_eager"):
        torch.testing.assert_close(exported(IMAGES[2]), expected)


def test_cotta_exports_teacher_and_memo_exports_source():
    cotta, memo = (adapt(SmallCnn(), name, lr=0.1, views=2) for name in ("cotta", "memo"))
    run_batches(cotta, IMAGES)
    run_batches(memo, IMAGES[:1])
    assert torch.equal(nn.utils.parameters_to_vector(cotta.export().parameters()), cotta.teacher)
    torch.testing.assert_close(memo.export().state_dict(), SmallCnn().state_dict(), rtol=0, atol=0)
