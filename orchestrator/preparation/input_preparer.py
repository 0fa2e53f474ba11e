"""Preparation of the model, the images and the stream that the trials of one setting share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal

from paretotta.datasets.images import ImageSize
from paretotta.datasets.streams import Domain, list_visited_domains
from paretotta.orchestrator.errors import StudyError
from paretotta.orchestrator.identity.components import MODEL_KEY, OPERATIONS_KEY
from paretotta.orchestrator.identity.digests import hash_json
from paretotta.orchestrator.models.loading import SourceModel
from paretotta.orchestrator.study.trials import ExtraOutputs, Setting
from paretotta.orchestrator.trial.prepared import SettingColumns, StreamOptions, TrialInputs

from .asset_registry import AssetRegistry
from .clean_data import load_clean_data
from .dataset_source import DatasetSource
from .source_models import ProbedModel, SourceModelLoader
from .stream_options import format_stream_column, resolve_stream_layout


@dataclass(frozen=True, kw_only=True)
class _ResolvedSetting:
    """A setting's model and dataset, matched to each other.

    Attributes:
        probed_model: The model, probed with images of `image_shape`.
        dataset_source: The dataset, labeled by the model's outputs.
        image_size: The size, or the resizer, that is applied to the stream's images.
        image_shape: The (height, width, channels) of the images after resizing.
    """

    probed_model: ProbedModel
    dataset_source: DatasetSource
    image_size: ImageSize
    image_shape: tuple[int, ...]


class _DisplayNames:
    """Numbers the datasets or models that share a name, so that two of them do not look like one in a report."""

    def __init__(self) -> None:
        self._origins: dict[tuple[str, str], list[str]] = {}

    def get_unique_name(self, kind: Literal["dataset", "model"], name: str, origin: str) -> str:
        """Return `name` for the first `origin` that has it, and `name #2`, `name #3` and so on for later ones."""
        origins = self._origins.setdefault((kind, name), [])
        if origin not in origins:
            origins.append(origin)
        index = origins.index(origin)
        return name if index == 0 else f"{name} #{index + 1}"


class InputPreparer:
    """Creates the `TrialInputs` of each setting once, and adds its model and images to `registry`.

    `prepare` and `prepare_clean_data` are the cached forms of `_create_inputs` and `_register_clean_data`.
    """

    def __init__(self, registry: AssetRegistry, on_message: Callable[[str], object]) -> None:
        self._registry = registry
        self._on_message = on_message
        self._model_loader = SourceModelLoader(on_message)
        self._display_names = _DisplayNames()
        self._get_dataset_source = cache(self._open_dataset_source)
        self._load_clean_data = cache(load_clean_data)
        self.prepare = cache(self._create_inputs)
        self.prepare_clean_data = cache(self._register_clean_data)

    def _create_inputs(self, setting: Setting, corruptions: tuple[str, ...]) -> TrialInputs:
        """Load and validate the model and the images of a stream, and hash them."""
        domain_order = self._list_domains(setting, corruptions)
        resolved = self._resolve_setting(setting, domain_order)
        probed_model = resolved.probed_model
        model = probed_model.model
        source = resolved.dataset_source
        domains = list(dict.fromkeys(domain_order))
        for domain in domains:
            source.validate_class_count(domain, probed_model.class_count, model.name)

        assets = {
            domain: source.get_asset(domain, setting.subset, setting.samples, resolved.image_size) for domain in domains
        }
        image_keys = {domain: self._registry.add_images(asset) for domain, asset in assets.items()}
        model_key = hash_json([model.content_digest, probed_model.operations_hash])
        self._registry.add_model(model_key, model.serialized)
        outputs = source.get_scored_outputs(setting.outputs, probed_model.class_count)
        layout = resolve_stream_layout(setting, [assets[domain].images.labels for domain in domain_order])

        # The keys of `identity` are hash inputs.
        visited_image_keys = [image_keys[domain] for domain in domain_order]
        identity = {
            MODEL_KEY: model.content_digest,
            OPERATIONS_KEY: probed_model.operations_hash,
            "the images or labels": hash_json([visited_image_keys, outputs, source.is_generated]),
            "the stream": _hash_stream(setting, layout.options, domain_order),
        }
        dataset_origin = f"{setting.dataset} {setting.classes}"
        description = SettingColumns(
            protocol=setting.protocol,
            severity=setting.severity,
            batch_size=setting.batch_size,
            precision=setting.precision,
            dataset=self._display_names.get_unique_name("dataset", source.get_display_name(domains), dataset_origin),
            model=self._display_names.get_unique_name("model", model.name, repr(setting.model)),
            generated=source.is_generated,
            classes=probed_model.class_count,
            stream=format_stream_column(setting, corruptions, layout.options, outputs),
        )
        return TrialInputs(
            id=hash_json(identity),
            identity=identity,
            setting_columns=description,
            model_key=model_key,
            model_files=model.serialized.sources,
            model_reads_external_inputs=model.reads_external_inputs,
            scored_outputs=outputs,
            output_format=probed_model.output_format,
            class_names=source.class_names,
            image_keys=image_keys,
            domain_order=domain_order,
            stream_options=layout.options,
            sample_count=layout.sample_count,
            image_shape=resolved.image_shape,
            clean_image_size=_select_clean_image_size(setting, model, resolved.image_shape),
        )

    def _register_clean_data(self, setting: Setting, corruptions: tuple[str, ...], extras: ExtraOutputs) -> str:
        """Load the images of `extras.clean_data` with the stream's labels and size, and return their asset key."""
        inputs = self.prepare(setting, corruptions)
        source = self._resolve_setting(setting, inputs.domain_order).dataset_source
        asset = self._load_clean_data(
            str(extras.clean_data),
            sample_count=extras.clean_samples,
            image_size=inputs.clean_image_size,
            class_names=source.dataset.classes,
            output_count=inputs.setting_columns["classes"],
            scored_outputs=inputs.scored_outputs,
        )
        return self._registry.add_images(asset)

    def _open_dataset_source(
        self, spec: str, classes: str | tuple[str, ...] | None, output_count: int | None
    ) -> DatasetSource:
        return DatasetSource(spec, classes=classes, output_count=output_count, on_message=self._on_message)

    def _list_domains(self, setting: Setting, corruptions: tuple[str, ...]) -> list[Domain]:
        dataset = self._get_dataset_source(setting.dataset, setting.classes, None).dataset
        without_severities = [
            name for name in corruptions if name in dataset.corruption_paths and not dataset.has_severities(name)
        ]
        repeat_count = setting.repeats or 1
        return list_visited_domains(setting.protocol, corruptions, setting.severity, repeat_count, without_severities)

    def _resolve_setting(self, setting: Setting, domains: Sequence[Domain]) -> _ResolvedSetting:
        """Match the model and the dataset to each other.

        The dataset is opened twice, because its images determine the shape of the model's probe batch, and the model's
        outputs then determine the labels of the images.
        """
        initial_source = self._get_dataset_source(setting.dataset, setting.classes, None)
        scheme = setting.model.scheme
        class_count = initial_source.class_count if scheme == "robustbench" else 0
        class_names = initial_source.class_names if scheme == "clip" else None
        model = self._model_loader.load(setting.model, class_count, class_names)

        default_size = model.photo_size if initial_source.dataset.has_variable_size else model.benchmark_size
        image_size = setting.image_size or default_size
        image_shapes = {initial_source.get_image_shape(domain, image_size) for domain in domains}
        if len(image_shapes) > 1:
            raise StudyError(f"dataset: one stream's images differ in size: {sorted(image_shapes)}. Set image_size.")
        image_shape = image_shapes.pop()
        probed_model = self._model_loader.probe(model, image_shape)

        classes = setting.classes or _select_model_class_order(model, initial_source.dataset.native_classes)
        return _ResolvedSetting(
            probed_model=probed_model,
            dataset_source=self._get_dataset_source(setting.dataset, classes, probed_model.class_count),
            image_size=image_size,
            image_shape=image_shape,
        )


def _select_model_class_order(model: SourceModel, dataset_classes: tuple[str, ...] | None) -> tuple[str, ...] | None:
    """Return the model's class names if they include all of `dataset_classes`. They then determine the labels."""
    if dataset_classes and model.class_names and set(dataset_classes) <= set(model.class_names):
        return model.class_names
    return None


def _select_clean_image_size(setting: Setting, model: SourceModel, image_shape: tuple[int, ...]) -> ImageSize:
    """Return the size, or the resizer, that brings clean images to the size of the stream's images."""
    if callable(model.photo_size) and not setting.image_size:
        return model.photo_size
    height, width = image_shape[:2]
    return height if height == width else None


def _hash_stream(setting: Setting, options: StreamOptions, domain_order: Sequence[Domain]) -> str:
    parameters = {
        "protocol": setting.protocol,
        # Domains without severities give one stream, whatever `setting.severity` is.
        "severity": max(severity for _, severity in domain_order),
        "batch_size": setting.batch_size,
        "precision": setting.precision,
    }
    return hash_json([parameters, options, domain_order])
