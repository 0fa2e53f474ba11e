"""The names of the directions and updates, and the syntax of a method name such as `tent+pareto`."""

import re
from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from typing import Any

from paretotta.methods.errors import MethodError

from .names import find_name

# Two gradients conflict if their cosine is below this value.
CONFLICT_COSINE = -1e-3
# The description of each direction, by name.
DIRECTIONS = {
    "mean": "the averaged gradient",
    "pareto": "the shortest convex combination of the group gradients (Eq. 7)",
    "matched": "control: the mean direction at the Pareto direction's length",
    "rescaled": "control: the Pareto direction at the mean's length",
    "random": "control: random simplex weights",
}
# The directions from TorchJD. Each has a control of equal norm, as `matched` is the control of `pareto`.
AGGREGATORS = {
    "upgrad": "the mean of the gradients, each projected until it conflicts with none",
    "pcgrad": "the mean of the gradients, each projected off those that it conflicts with",
    "cagrad": "the direction near the mean that helps the worst group most",
    "imtlg": "the combination with the same cosine to every gradient",
}
MATCHED_CONTROLS = {name: f"matched-{name}" for name in AGGREGATORS}
DIRECTIONS |= AGGREGATORS
DIRECTIONS |= {control: f"control: the mean direction at {name}'s length" for name, control in MATCHED_CONTROLS.items()}
# The packages that an aggregator needs in addition to TorchJD.
_EXTRA_PACKAGES = {"upgrad": ("qpsolvers", "quadprog"), "cagrad": ("cvxpy",)}
# The directions that solve Eq. 7.
SOLVER_DIRECTIONS = ("pareto", "matched", "rescaled")
# The controls of each direction, which test whether its effect has a simpler cause.
CONTROLS: dict[str, tuple[str, ...]] = {
    "pareto": ("matched", "rescaled", "random"),
    **{name: (control,) for name, control in MATCHED_CONTROLS.items()},
}
# The option values that each update abbreviates.
UPDATES = {
    "sam": {"perturb": "mean", "descend": "mean"},
    "pareto": {"descend": "pareto"},
    "paretosam": {"perturb": "pareto", "descend": "pareto"},
    "matched": {"descend": "matched"},
    "rescaled": {"descend": "rescaled"},
    "random": {"descend": "random"},
    **{name: {"descend": name} for name in (*AGGREGATORS, *MATCHED_CONTROLS.values())},
}
# The options that hold a direction.
PHASE_OPTIONS = ("perturb", "descend")


def get_missing_package_message(direction: object) -> str | None:
    """Return an error message if `direction` needs a package that is not installed, or else None."""
    name = str(direction).removeprefix("matched-")
    if name in AGGREGATORS and not all(map(find_spec, ("torchjd", *_EXTRA_PACKAGES.get(name, ())))):
        return f"{name} needs TorchJD. Install it with: pip install 'torchjd[quadprog-projector,cagrad]'"
    return None


def split_method_name(name: str, built_in: Iterable[str] = ()) -> tuple[str, str | None]:
    """Split `objective+update`, or the paper's `objective w/ update`, into the objective and the update or None.

    Either part may be `file.py:name`. A path may contain a plus sign, so the first plus sign is the separator only if
    the text before it is one of the method names in `built_in`.

    Raises:
        MethodError: If `name` has more than one update.
    """
    if ".py:" in name:
        base, _, update = name.partition("+")
        match = re.fullmatch(r"(.+?\.py:\w+)\s*(?:\+(.+))?", name)
        if match and not find_name(base, built_in):
            base = match[1]
            update = match[2] or ""
        return base.strip(), update.strip() or None
    base, *updates = (part.strip() for part in re.split(r"\+|\s+w/\s*", name, flags=re.IGNORECASE))
    if len(updates) > 1:
        raise MethodError(f"{name!r} names two updates. Use one, and set perturb or descend for the other phase.")
    return base, updates[0] if updates else None


def join_method_name(base: str, update: str | None) -> str:
    return base if update is None else f"{base}+{update}"


def get_update_directions(update: str | None) -> dict[str, str]:
    """Return the option values that `update` abbreviates. A user-defined update is a value of `descend`."""
    return {} if update is None else UPDATES.get(update, {"descend": update})


def infer_update(options: Mapping[str, Any], defaults: Mapping[str, Any]) -> Any:
    """Return the update that best describes how the directions in `options` differ from those in `defaults`.

    The result is the name of an update, a user-defined direction, or None.
    """
    perturb = options["perturb"]
    descend = options["descend"]
    if perturb == "pareto" and defaults["perturb"] != "pareto":
        return "paretosam"
    if descend not in ("mean", defaults["descend"]):
        return descend
    return "sam" if perturb not in ("none", defaults["perturb"]) else None
