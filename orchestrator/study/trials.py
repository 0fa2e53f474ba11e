"""The definition of a trial, and the expansion of a study's cases into trials."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, fields
from itertools import product
from typing import Any, NamedTuple

from paretotta.datasets.protocols import is_reset_protocol, parse_protocol
from paretotta.methods.registry.catalog import get_option_types
from paretotta.orchestrator.errors import StudyError

from .methods import Method, MethodEntry, expand_grid
from .models import ModelEntry
from .schema import Case

MAX_TRIAL_COUNT = 1_000_000
# The severity of data without severity levels. A study cannot request it.
NO_SEVERITY = 0

# The keys that only some protocols read, each with the corruption orders or class orders that read it.
_PROTOCOL_KEYS = {
    "imbalance_ratio": ("label-shift",),
    "block_size": ("label-shift",),
    "dirichlet": ("correlated",),
    "repeats": ("continual", "gradual", "mixed"),
}


class ExpandedCase(NamedTuple):
    """A case with one dataset, one protocol and explicit corruption names, and its parsed method entries."""

    case: Case
    entries: list[MethodEntry]


Cases = list[ExpandedCase]


@dataclass(frozen=True, kw_only=True)
class Setting:
    """The study keys that all methods of one table share. A key that the protocol ignores is None.

    The order of the fields is the order of the grid's axes, so it determines the order of the trials.
    """

    dataset: str
    model: ModelEntry
    protocol: str
    severity: int
    samples: int | None
    subset: str
    classes: str | tuple[str, ...] | None
    outputs: str | None
    image_size: int | None
    imbalance_ratio: float | None
    block_size: int | None
    dirichlet: float | None
    repeats: int | None
    precision: str
    batch_size: int

    def to_study_keys(self) -> dict[str, Any]:
        """Return the fields as study keys, without those that are None and without `NO_SEVERITY`."""
        return {key: value for key, value in vars(self).items() if value} | {"model": self.model.to_study_value()}


@dataclass(frozen=True, kw_only=True)
class ExtraOutputs:
    """The outputs to compute from the adapted model after the stream.

    They change no prediction, so they are not part of the trial id.
    """

    clean_data: str | None = None
    clean_samples: int | None = None
    save_model: bool = False

    @classmethod
    def from_case(cls, case: Case) -> ExtraOutputs:
        return cls(
            clean_data=case.clean_data,
            clean_samples=case.clean_samples if case.clean_data else None,
            save_model=case.save_model,
        )

    def to_study_keys(self) -> dict[str, Any]:
        """Return the fields that are set as study keys."""
        return {key: value for key, value in asdict(self).items() if value}


@dataclass(frozen=True, kw_only=True, slots=True)
class Trial:
    """One run of one method on one stream.

    Attributes:
        setting: The data, the model and the protocol.
        method: The method, with its options.
        corruptions: The corruptions of the stream, in order.
        seed: The seed of the stream order and of the method's random draws.
        cosines: The number of final batches on which each sample's cosines are recorded.
        extra_outputs: The outputs to compute after the stream.
    """

    setting: Setting
    method: Method
    corruptions: tuple[str, ...]
    seed: int
    cosines: int
    extra_outputs: ExtraOutputs

    @property
    def key(self) -> tuple[Any, ...]:
        """A value that is equal for duplicate trials, such as those of `source` in cases that differ only in `lr`."""
        return self.setting, self.method.key, self.corruptions, self.seed, self.cosines

    def to_study(self) -> dict[str, Any]:
        """Return a study that expands into only this trial."""
        return {
            **self.setting.to_study_keys(),
            "method": self.method.to_study_entry(),
            "corruption": list(self.corruptions),
            "seed": self.seed,
            **self.method.inputs,
            "cosines": self.cosines,
            **self.extra_outputs.to_study_keys(),
        }


def expand_trials(cases: Cases) -> list[Trial]:
    """Create the trials of `cases`, ordered by case, setting, method, stream and seed."""
    trials = []
    for case, entries in cases:
        methods = [method for entry in entries for method in entry.expand_methods()]
        streams = split_into_streams(case.protocol[0], case.corruption)
        extras = ExtraOutputs.from_case(case)
        trials += [
            Trial(
                setting=setting,
                method=method,
                corruptions=stream,
                seed=seed,
                cosines=case.cosines,
                extra_outputs=extras,
            )
            for setting, method, stream, seed in product(expand_settings(case), methods, streams, case.seed)
        ]
    return trials


def count_trials(cases: Cases) -> int:
    """Count the trials of `expand_trials` without creating them."""
    trial_count = 0
    for case, entries in cases:
        setting_count = math.prod(map(len, _get_setting_axes(case).values()))
        method_count = sum(entry.count_methods() for entry in entries)
        stream_count = len(split_into_streams(case.protocol[0], case.corruption))
        trial_count += setting_count * method_count * stream_count * len(case.seed)
    return trial_count


def validate_trial_count(count: int) -> None:
    """Raise a `StudyError` if `count` exceeds `MAX_TRIAL_COUNT`."""
    if count > MAX_TRIAL_COUNT:
        raise StudyError(
            f"The study has {count:,} trials, and the limit is {MAX_TRIAL_COUNT:,}. Shorten its lists or split it."
        )


def expand_settings(case: Case) -> Iterator[Setting]:
    """Yield a setting for each combination of the values of an expanded case."""
    return (Setting(**values) for values in expand_grid(_get_setting_axes(case)))


def split_into_streams(protocol: str, corruptions: Sequence[str]) -> list[tuple[str, ...]]:
    """Return the corruptions of each trial: one per trial if `protocol` resets between them, or else all in one."""
    if is_reset_protocol(protocol):
        return [(name,) for name in dict.fromkeys(corruptions)]
    return [tuple(corruptions)]


def get_ignored_keys(case: Case) -> dict[str, int | None]:
    """Return the keys that the protocol or the data of an expanded case ignores, with their values in a `Setting`."""
    orders = set(parse_protocol(case.protocol[0]))
    ignored_keys: dict[str, int | None] = {
        key: None for key, reading_orders in _PROTOCOL_KEYS.items() if orders.isdisjoint(reading_orders)
    }
    if case.severity == [NO_SEVERITY]:
        ignored_keys["severity"] = NO_SEVERITY
    return ignored_keys


def list_option_names(cases: Cases) -> list[str]:
    """List, in sorted order, the option names that any method entry of `cases` accepts."""
    return sorted({name for _, entries in cases for entry in entries for name in get_option_types(entry.info)})


def list_distinct_methods(trials: Iterable[Trial]) -> list[Method]:
    """List the methods of `trials`. They are compared by identity, because a `Method` is not hashable."""
    return list({id(trial.method): trial.method for trial in trials}.values())


def _get_setting_axes(case: Case) -> dict[str, list[Any]]:
    values = {field.name: getattr(case, field.name) for field in fields(Setting)} | get_ignored_keys(case)
    return {key: value if isinstance(value, list) else [value] for key, value in values.items()}
