"""Evaluation protocols. A protocol combines an order of the corruptions with an order of the classes."""

from typing import NamedTuple

# `paretotta list` prints the descriptions in these two dicts.
CORRUPTION_ORDERS = {
    "reset": "each corruption on its own, from the source model",
    "continual": "the corruptions in turn, with no reset",
    "gradual": "continual, with severity rising from 1 to the given one and back",
    "mixed": "all corruptions together",
}
CLASS_ORDERS = {
    "shuffled": "at random",
    "label-shift": "one leading class after another",
    "correlated": "with classes clumped in time by a Dirichlet draw",
}


class ProtocolSpec(NamedTuple):
    """A key of `CORRUPTION_ORDERS` and a key of `CLASS_ORDERS`."""

    corruption_order: str
    class_order: str


# These combinations have a name in the literature.
NAMED_PROTOCOLS = {
    "standard": ProtocolSpec(corruption_order="reset", class_order="shuffled"),
    "continual": ProtocolSpec(corruption_order="continual", class_order="shuffled"),
    "mixed": ProtocolSpec(corruption_order="mixed", class_order="shuffled"),
    "label-shift": ProtocolSpec(corruption_order="reset", class_order="label-shift"),
    "gradual": ProtocolSpec(corruption_order="gradual", class_order="shuffled"),
    "correlated": ProtocolSpec(corruption_order="continual", class_order="correlated"),
}
_COMPOSITE_PROTOCOLS = {
    f"{corruption_order}+{class_order}": ProtocolSpec(corruption_order=corruption_order, class_order=class_order)
    for corruption_order in CORRUPTION_ORDERS
    for class_order in CLASS_ORDERS
}
# This contains every accepted protocol name. The first name of each `ProtocolSpec` is its canonical name.
PROTOCOL_ALIASES = NAMED_PROTOCOLS | {"reset": NAMED_PROTOCOLS["standard"]} | _COMPOSITE_PROTOCOLS


def parse_protocol(protocol: str) -> ProtocolSpec:
    """Return the corruption order and class order of `protocol`, which must be a key of `PROTOCOL_ALIASES`."""
    return PROTOCOL_ALIASES[protocol]


def get_canonical_name(protocol: str) -> str:
    """Return the same name for all aliases of `protocol`, so that they give the same trial id."""
    spec = parse_protocol(protocol)
    return next(name for name, alias_spec in PROTOCOL_ALIASES.items() if alias_spec == spec)


def is_reset_protocol(protocol: str) -> bool:
    """Return whether `protocol` runs each corruption as a separate trial."""
    return parse_protocol(protocol).corruption_order == "reset"
