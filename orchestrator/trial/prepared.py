"""The description of a trial that the driver sends to a worker, after validating and hashing its inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

from paretotta.datasets.images import ImageSize, StoredImages
from paretotta.datasets.streams import Domain
from paretotta.methods.integration import OutputFormat
from paretotta.orchestrator.study.trials import Trial


@dataclass(frozen=True, kw_only=True)
class DataAsset:
    """A set of images, with the paths that they have on the driver.

    Attributes:
        images: The files, the selected indices and the labels.
        fingerprint: The hash of the images' content, which is also the asset's key.
        root_directory: The dataset's directory. A node uses it and `benchmark` to find a local copy of the images.
        benchmark: The name of the benchmark, if the study selected the dataset by that name.
    """

    images: StoredImages
    fingerprint: str
    root_directory: Path
    benchmark: str | None


class StreamOptions(TypedDict, total=False):
    """The keyword arguments of `create_stream`. A protocol has only those that it reads."""

    imbalance_ratio: float
    dirichlet: float
    block_size: int


class SettingColumns(TypedDict):
    """The columns that describe a trial's setting in its record and in the plan."""

    protocol: str
    severity: int
    batch_size: int
    precision: str
    dataset: str
    model: str
    generated: bool
    classes: int
    stream: str


@dataclass(frozen=True, kw_only=True)
class TrialInputs:
    """The inputs that all trials with one setting and one list of corruptions share.

    Attributes:
        id: The hash of `identity`.
        identity: The hashes of the model, the images and the stream, keyed by a description of each.
        setting_columns: The setting's columns in the record and in the plan.
        model_key: The asset key of the source model.
        model_files: The text of the user's Python files that define the model, by path.
        model_reads_external_inputs: Whether the model's forward pass may read a file or an environment variable.
        scored_outputs: The indices of the model's outputs that are scored, or None if all are scored.
        output_format: The way to extract logits from the model's return value.
        class_names: The name of each class, if the dataset has names.
        image_keys: The asset key of each domain's images.
        domain_order: The domains, in the order in which the stream visits them.
        stream_options: The keyword arguments for `create_stream`.
        sample_count: The length of the stream.
        image_shape: The (height, width, channels) of the stream's images.
        clean_image_size: The size, or the resizer, for the images of `clean_data` and `source_data`.
    """

    id: str
    identity: Mapping[str, str]
    setting_columns: SettingColumns
    model_key: str
    model_files: Mapping[str, str]
    model_reads_external_inputs: bool
    scored_outputs: tuple[int, ...] | None
    output_format: OutputFormat
    class_names: tuple[str, ...] | None
    image_keys: Mapping[Domain, str]
    domain_order: Sequence[Domain]
    stream_options: StreamOptions
    sample_count: int
    image_shape: tuple[int, ...]
    clean_image_size: ImageSize


@dataclass(frozen=True, slots=True, kw_only=True)
class PreparedTrial(Trial):
    """A trial with its id and the keys of the assets that it needs.

    Attributes:
        id: The hash of everything that determines the trial's predictions.
        inputs: The model, the images and the stream.
        method_id: The hash of `method_identity`.
        method_identity: The hashes of the method's code, options and inputs, keyed by a description of each.
        method_input_keys: The asset key of `source_data` or `diffusion`, if the method needs one.
        inspection: The result of `Adapter.inspect_model` for this method and model.
        clean_id: The asset key of the `clean_data` images, or None if no clean evaluation is requested.
    """

    id: str
    inputs: TrialInputs
    method_id: str
    method_identity: Mapping[str, str]
    method_input_keys: Mapping[str, str]
    inspection: Mapping[str, Any]
    clean_id: str | None

    @property
    def model_mutates_state(self) -> bool:
        """Whether the model's forward pass writes to its buffers, parameters or attributes."""
        return bool(self.inspection["inspection"]["mutated_keys"])

    @property
    def nondeterministic_operation(self) -> str | None:
        """An operation that the gradients pass through and that has no deterministic CUDA kernel, if there is one."""
        operation: str | None = self.inspection["inspection"]["nondeterministic_operation"]
        return operation

    @property
    def keeps_source_model(self) -> bool:
        """Whether the model after the stream is known to equal the source model, without running the stream."""
        is_built_in = isinstance(self.method.base, str)
        return is_built_in and self.method.info.keeps_source_model and not self.model_mutates_state

    @property
    def identity(self) -> dict[str, str]:
        """The hashes that the id is computed from, apart from `seed` and `cosines`, keyed by a description of each."""
        return {**self.inputs.identity, **self.method_identity}

    @property
    def asset_keys(self) -> list[str]:
        """The keys of all models and images that the trial needs."""
        keys = [self.inputs.model_key, *self.inputs.image_keys.values(), *self.method_input_keys.values()]
        if self.clean_id:
            keys.append(self.clean_id)
        return keys

    @property
    def estimated_pass_count(self) -> float:
        """The estimated number of passes of one sample through the model. It is used only to order trials."""
        return self.inputs.sample_count * self.method.info.estimate_pass_count(self.method.options)
