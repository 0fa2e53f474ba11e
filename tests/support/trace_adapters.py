"""Adapters of the networks in `trace_networks`, with options under which every built-in method is fast."""

from trace_networks import BATCHES, LEARNING_RATES_BY_NORM, create_network

from paretotta.methods import adapt
from paretotta.methods.registry.catalog import METHODS

OBJECTIVE_NAMES = [name for name, method in METHODS.items() if method.is_objective]


def create_adapter(method, norm="gn", **options):
    default_options = {"lr": LEARNING_RATES_BY_NORM[norm], "ng": 3, "views": 2, "source_data": BATCHES[:2]}
    return adapt(create_network(norm), method, **default_options | options)
