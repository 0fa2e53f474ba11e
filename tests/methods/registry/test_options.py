"""Option declarations, and the catalog that collects them."""

import json

import pytest
from trace_networks import create_network

from paretotta.methods import Objective, adapt, option
from paretotta.methods.errors import MethodError
from paretotta.methods.introspection import format_catalog
from paretotta.methods.registry.catalog import CATALOG_PATH, METHODS, OPTIONS


@pytest.mark.parametrize("name", ["momentum", "lr", "steps", "reset_every"])
def test_option_that_shadows_loop_option_is_rejected(name):
    for members in ({"defaults": {name: 1}}, {name: option(int, 1)}):
        with pytest.raises(MethodError, match=f"has an option {name}, but the loop has one.*loop_defaults"):
            adapt(create_network("gn"), type("CustomObjective", (Objective,), members))


def test_declared_options_are_parsed_and_validated():
    class CustomObjective(Objective):
        rate: float = option(float, 0.999, "Decay of the average.", low=0, high=1)
        defaults = {"views": "flips", "confidence_threshold": 5.0}  # noqa: RUF012
        loop_defaults = {"momentum": 0.5}  # noqa: RUF012

    adapter = adapt(create_network("gn"), CustomObjective, rate="0.9")
    assert (adapter.objective.rate, adapter.momentum, adapter.options["views"]) == (0.9, 0.5, "flips")
    with pytest.raises(MethodError, match="rate must be 0 to 1"):
        adapt(create_network("gn"), CustomObjective, rate=2)


def test_catalog_is_current():
    assert json.loads(CATALOG_PATH.read_bytes()) == json.loads(format_catalog()), "Run `make catalog`."


def test_shared_options_differ_only_in_default():
    for method in METHODS.values():
        for name, declaration in method.options.items():
            assert vars(declaration) | {"default": None} == vars(OPTIONS[name]) | {"default": None}, name
