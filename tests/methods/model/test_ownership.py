"""`transfer_ownership`, which lets an adapter use a model without copying it."""

import pickle
from copy import deepcopy

import pytest
from edge_case_models import IMAGES, SmallCnn
from torch import nn

from paretotta.methods import adapt
from paretotta.methods.integration import transfer_ownership


def test_transferred_model_is_used_without_copy_or_marker():
    model = SmallCnn()
    attribute_names = set(vars(model))
    assert transfer_ownership(model) is model
    adapter = adapt(model, "tent")
    adapter(IMAGES[0])
    assert adapter.model is model
    assert set(vars(adapter.model)) == attribute_names
    assert b"paretotta" not in pickle.dumps(adapter.export())


def test_transfer_applies_to_one_adapter():
    model = transfer_ownership(SmallCnn())
    adapt(model, "source")
    assert adapt(model, "source").model is not model


@pytest.mark.parametrize("derive_model", [deepcopy, nn.Sequential])
def test_transfer_does_not_apply_to_copy_or_wrapper(derive_model):
    model = derive_model(transfer_ownership(SmallCnn()))
    adapter = adapt(model, "source")
    assert adapter.model is not model
    assert b"paretotta" not in pickle.dumps(adapter.model)
