"""The keys of a study file.

The names and docstrings of the classes, and the descriptions of their fields, are published in docs/study.schema.json.
"""

from collections import Counter
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, WithJsonSchema, create_model
from pydantic.json_schema import SkipJsonSchema

from paretotta.datasets.catalog import BENCHMARKS, CLEAN, CORRUPTIONS, NATURAL
from paretotta.datasets.protocols import PROTOCOL_ALIASES, get_canonical_name
from paretotta.methods.registry.catalog import DEFAULTS_CHOICES, OPTIONS
from paretotta.methods.registry.names import find_name
from paretotta.methods.registry.options import Option, is_null_value

from .fields import (
    Axis,
    FiniteFloat,
    Integer,
    Nullable,
    Section,
    String,
    ValueList,
    normalize_choice,
    parse_list,
    parse_option_values,
    parse_string,
    require_choice,
)
from .json_schema import create_method_entry_schema, create_model_entry_schema, create_option_schema
from .models import MAX_IMAGE_SIZE, MODEL_KEY_DESCRIPTIONS, ModelEntry, parse_model_entry

# The keys of a method entry that are not options.
METHOD_ENTRY_KEYS = ("name", "label", "defaults")

_CORRUPTION_CHOICES = ("all", "held-out", *CORRUPTIONS, CLEAN, NATURAL)
_PAPER_CHOICES = ("table1", "table2", "table3", "table4", "table5", "figure1", "figure2", "figure3", "figure4")
_EXECUTION_KEYS = ("device", "gpus_per_trial", "cpus_per_trial", "deterministic", "checkpoint_seconds", "stall_seconds")


def _normalize_method_entries(value: Any) -> list[dict[str, Any]]:
    """Convert each entry under `method` to a mapping with a name. The options are validated by `method_parsing`."""
    entries = []
    for raw_entry in parse_list("method", value):
        mapping = raw_entry if isinstance(raw_entry, dict) else {"name": raw_entry}
        entry = {find_name(key, METHOD_ENTRY_KEYS) or key: item for key, item in mapping.items()}
        if not isinstance(entry.get("name"), str):
            raise ValueError(
                "Each method is a name, or a mapping with one name, such as {name: tent, lr: 0.001}, "
                f"not {raw_entry!r:.60}."
            )
        entries.append(entry)
    return entries


def _parse_classes(value: Any) -> tuple[str, ...] | str | None:
    """Parse the value of `classes` into class names, the path of a file that lists them, or None."""
    if not isinstance(value, list | tuple):
        return None if is_null_value(value) else parse_string("classes", value)
    names = tuple(parse_string("classes", name) for name in parse_list("classes", value))
    duplicates = [name for name, count in Counter(names).items() if count > 1]
    if duplicates:
        raise ValueError(f"classes must list each of the model's classes once, but repeats {duplicates[0]!r}.")
    return names


def _create_option_field(name: str, option: Option) -> Any:
    """Create the annotation and the default of the top-level key that sets the built-in option `name`."""
    validator = BeforeValidator(partial(parse_option_values, option, name))
    return Annotated[Any, validator, WithJsonSchema(create_option_schema(option))], None


# Each built-in option is also a top-level key. The type checker cannot follow a base class that is created at run time.
if TYPE_CHECKING:
    _MethodOptions = Section
else:
    _MethodOptions = create_model(
        "MethodOptions",
        __base__=Section,
        **{name: _create_option_field(name, option) for name, option in OPTIONS.items()},
    )

Methods = Annotated[
    list[dict[str, Any]],
    BeforeValidator(_normalize_method_entries),
    WithJsonSchema({"type": "array", "items": create_method_entry_schema()}),
]
Model = Annotated[
    ModelEntry, PlainValidator(parse_model_entry), WithJsonSchema(create_model_entry_schema(MODEL_KEY_DESCRIPTIONS))
]
Classes = Annotated[Any, BeforeValidator(_parse_classes), WithJsonSchema({"type": ["string", "array", "null"]})]
PositiveInteger = Annotated[Integer, Field(ge=1)]
Seed = Annotated[Integer, Field(ge=0, le=2**32 - 1)]
Corruption = Annotated[str, normalize_choice(*_CORRUPTION_CHOICES)]
Protocol = Annotated[str, require_choice(*PROTOCOL_ALIASES), AfterValidator(get_canonical_name)]
SelectBy = Annotated[str, require_choice("accuracy", "information", "confidence")]
Subset = Annotated[str, require_choice("all", "robustbench", "search", "test")]


class Case(_MethodOptions):
    """What may differ between the cases of a study."""

    dataset: Axis[String] = Field(default=[], description=f"{', '.join(BENCHMARKS)}, or a directory.")
    model: Axis[Model] = Field(
        default=[], description="A name such as timm:NAME or file.py:function, or a mapping with weights."
    )
    method: Methods = Field(default=[], description="Names, or mappings of a name, an optional label and options.")
    protocol: Axis[Protocol] = Field(
        default=["standard"], description="The order of the corruptions, plus that of the classes."
    )
    corruption: ValueList[Corruption] = Field(
        default=["all"], description="all, held-out, or corruptions and domains in stream order."
    )
    severity: Axis[Annotated[Integer, Field(ge=1, le=5)]] = Field(
        default=[5], description="For a gradual stream, the highest."
    )
    batch_size: Axis[PositiveInteger] = Field(default=[64], description="Images a step.")
    seed: Axis[Seed] = Field(default=[0], description="Seeds of the stream order and the groups.")
    samples: Axis[Nullable[PositiveInteger]] = Field(
        default=[None], description="A fixed, class-balanced subset of each corruption."
    )
    subset: Subset = Field(default="all", description="Which images `samples` draws from.")
    classes: Classes = Field(
        default=None, description="The model's classes in order: a list, or a text file with one a line."
    )
    outputs: Nullable[Annotated[str, require_choice("all", "present")]] = Field(
        default=None, description="Score over all the model's outputs, or only over the classes that the dataset holds."
    )
    defaults: Nullable[Annotated[str, require_choice(*DEFAULTS_CHOICES)]] = Field(
        default=None, description="Whose optimiser settings a method starts from."
    )
    image_size: Nullable[Annotated[PositiveInteger, Field(le=MAX_IMAGE_SIZE)]] = Field(
        default=None, description="Resize and centre-crop images to this side."
    )
    imbalance_ratio: Axis[Annotated[FiniteFloat, Field(ge=1)]] = Field(
        default=[500_000.0], description="label-shift: how much likelier the leading class is than another."
    )
    block_size: Axis[Nullable[Annotated[PositiveInteger, Field(le=100_000)]]] = Field(
        default=[None], description="label-shift: draws that each class leads."
    )
    dirichlet: Axis[Annotated[FiniteFloat, Field(ge=1e-6)]] = Field(
        default=[0.1], description="correlated: smaller is more clumped."
    )
    repeats: Axis[Annotated[PositiveInteger, Field(le=1000)]] = Field(
        default=[1], description="Passes over a stream of several corruptions."
    )
    precision: Axis[Annotated[str, require_choice("fp32", "tf32", "bf16")]] = Field(
        default=["fp32"], description="Arithmetic."
    )
    source_data: Nullable[String] = Field(default=None, description="Class directories of clean images, for EATA.")
    source_samples: PositiveInteger = Field(default=2000, description="How many of them are used, at most.")
    diffusion: Nullable[String] = Field(
        default=None, description="DDA's model: a guided-diffusion checkpoint or a diffusers directory."
    )
    clean_data: Nullable[String] = Field(
        default=None, description="Clean images on which the adapted model is scored, frozen, after the stream."
    )
    clean_samples: Nullable[PositiveInteger] = Field(
        default=None, description="A fixed, class-balanced subset of them."
    )
    save_model: bool = Field(default=False, description="Keep each trial's adapted weights.")
    # These are the keys that only a user's methods can read. They are validated after that code has been loaded.
    user_options: SkipJsonSchema[dict[str, Any]] = Field(default_factory=dict)
    cosines: Annotated[Integer, Field(ge=0, le=1000)] = Field(
        default=0, description="Record each sample's cosines on this many last batches."
    )


# The `search` section. A docstring would add a description to the published JSON schema.
class Search(Section):
    space: dict[str, Any] = Field(
        min_length=1, description="For each option: a list, {uniform: [a, b]} or {log_uniform: [a, b]}."
    )
    algorithm: Annotated[str, require_choice("tpe", "random", "grid")] = Field(
        default="tpe", description="How candidates are drawn."
    )
    budget: Nullable[PositiveInteger] = Field(default=None, description="Candidates for each method.")
    parallel: PositiveInteger = Field(default=4, description="Candidates that TPE draws at a time.")
    select_on: Axis[Annotated[str, normalize_choice("test", *_CORRUPTION_CHOICES)]] = Field(
        default=["held-out"], description="held-out, test (the oracle) or names."
    )
    select_by: SelectBy = Field(default="accuracy", description="The score to select by. The others need no labels.")
    seed: Axis[Seed] = Field(default=[1000, 1001, 1002], description="The seeds to select on.")
    disjoint_images: bool = Field(default=False, description="Select on one half of the images and test on the other.")
    prune: bool = Field(default=False, description="Stop candidates that are below the median after half the seeds.")


class SelectedOn(Section):
    """What a search saw when it chose a study's options."""

    corruption: Axis[Corruption]
    seed: Axis[Seed]
    subset: Subset = "all"
    by: SelectBy = "accuracy"


class Study(Case):
    """A paretotta study."""

    name: String = Field(default="study", description="Title of the report. Default: the file's name.")
    cases: list[Case] = Field(default=[], description="Settings that go together. Each case overrides the keys above.")
    baseline: Nullable[String] = Field(
        default=None, description="A method or label that every other one is also compared with."
    )
    search: Search | None = None
    selected_on: SelectedOn | None = None
    selection: Nullable[Annotated[str, require_choice("held-out", "disjoint", "oracle", "label-free")]] = Field(
        default=None,
        description="The label of the search that chose these options. A run's own is computed from selected_on.",
    )
    paper: Nullable[Annotated[str, require_choice(*_PAPER_CHOICES)]] = Field(
        default=None, description="What of the paper this study reproduces."
    )
    device: Annotated[str, require_choice("auto", "cpu", "cuda")] = Field(
        default="auto", description="auto takes a GPU if there is one."
    )
    gpus_per_trial: Nullable[Annotated[FiniteFloat, Field(ge=0, le=1)]] = Field(
        default=None, description="Share of a GPU. Default: 0.25 for small trials, else 1."
    )
    cpus_per_trial: PositiveInteger = Field(default=1, description="Cores, and torch threads, for each trial.")
    deterministic: bool = Field(default=True, description="Refuse CUDA kernels that are not repeatable.")
    checkpoint_seconds: Annotated[FiniteFloat, Field(ge=0)] = Field(
        default=300.0, description="Time between a trial's checkpoints."
    )
    stall_seconds: Annotated[FiniteFloat, Field(ge=1)] = Field(
        default=1800.0, description="A trial fails after this long without progress."
    )

    @property
    def requested_device(self) -> str | None:
        """The device that `device` or `gpus_per_trial` requests, or None if the available hardware decides."""
        if self.device != "auto":
            return self.device
        if self.gpus_per_trial is None:
            return None
        return "cuda" if self.gpus_per_trial > 0 else "cpu"

    def resolve_cases(self) -> list[Case]:
        """Return each case with the top-level keys filled in, or the study itself if it has no cases."""
        if not self.cases:
            return [self]
        merged_cases: list[Case] = []
        for case in self.cases:
            case_values = {key: getattr(case, key) for key in case.model_fields_set}
            case_values["user_options"] = self.user_options | case.user_options
            merged_cases.append(self.model_copy(update=case_values))
        return merged_cases

    def get_execution_keys(self) -> dict[str, Any]:
        """Return the explicitly set keys that configure the hardware and the execution of trials."""
        return {key: getattr(self, key) for key in _EXECUTION_KEYS if key in self.model_fields_set}
