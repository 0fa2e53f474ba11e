"""The results of one or more studies, as DataFrames."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from paretotta.methods.registry.catalog import SOURCE_METHOD
from paretotta.methods.registry.names import resolve_name
from paretotta.orchestrator.errors import StudyError
from paretotta.orchestrator.progress import ProgressCallback
from paretotta.orchestrator.results.records import get_model_path
from paretotta.orchestrator.results.schema import SETTING_COLUMNS
from paretotta.orchestrator.results.status import Status
from paretotta.orchestrator.results.store import Store

from .analysis.aggregates import aggregate_changes, aggregate_per_class, aggregate_significance, aggregate_summary
from .analysis.cells import join_cells
from .analysis.comparisons import Comparison, compare_rows
from .analysis.filters import filter_cells
from .analysis.grouping import create_panels
from .analysis.metrics import METRICS
from .analysis.pairing import find_rows_by_name, select_pairs
from .analysis.panels import AVERAGE
from .analysis.per_image import PerImageStatistics, compute_per_image_statistics
from .analysis.predictions import convert_outcomes, join_source_predictions
from .analysis.stored_studies import load_studies

if TYPE_CHECKING:
    from torch import Tensor

# With more settings, the page would have too many figures, so those of calibration, classes, forgetting and cost are
# omitted.
MAX_SETTINGS_WITH_ALL_FIGURES = 4


@dataclass(frozen=True, kw_only=True)
class ReportOptions:
    """Which stored results are shown, and how. The fields are the options of `paretotta report`.

    Attributes:
        baseline: A method or label that replaces the study's `baseline`.
        plan: The key of the study to show. The default is the latest study of each store.
        all_plans: Whether to show every study of each store.
        where: For each key, the values that a trial must have.
        metric: The name of the metric of the tables, tests and figures.
        pool_checkpoints: Whether to pool settings that differ only in the model, with checkpoints as observations.
    """

    baseline: str | None = None
    plan: str | None = None
    all_plans: bool = False
    where: Mapping[str, Any] = field(default_factory=dict)
    metric: str = "accuracy"
    pool_checkpoints: bool = False


class Results:
    """The stored results that `run_study`, `run_search` and `load_results` return.

    The DataFrames `summary`, `significance`, `per_class` and `changes` start with the same *key columns*: `dataset`,
    `generated`, `classes`, `model`, `protocol`, `severity`, `batch_size`, `precision`, `stream`, `method`, `label`,
    `ng`, `rho`, `lr`, `optimizer`, `options` and `selection`. Each is computed on first access.

    Args:
        stores: The outputs to read. If several have a result for one trial, the first one's is used.
        view: Which results are shown, and how.
        callback: Receives the progress of reading the per-image outcomes.

    Raises:
        StudyError: If a store has no plan, or if `view` is inconsistent or matches no trial.
    """

    def __init__(self, stores: Sequence[Store], view: ReportOptions, callback: ProgressCallback | None = None) -> None:
        self.view = view
        self._callback = callback or ProgressCallback()
        self.metric = METRICS[resolve_name(view.metric, METRICS, "metric")]
        self.studies = load_studies(stores, plan_key=view.plan, all_plans=view.all_plans)
        self.store = stores[0]
        self.plan = self.studies[0].plan
        self.name = " and ".join(dict.fromkeys(study.plan.study["name"] for study in self.studies))
        self.baseline = view.baseline or self.get_study_value("baseline")
        self.status = Status.merge([study.status for study in self.studies])
        self._cells = filter_cells(join_cells(self.studies), view.where)
        self.panels = create_panels(self._cells, self.metric, "checkpoint" if view.pool_checkpoints else "seed")
        if view.pool_checkpoints and all(len(panel.units) == 1 for panel in self.panels):
            raise StudyError("--pool-checkpoints needs a setting that was run with several models, but each has one.")
        if view.baseline:
            self._validate_baseline(view.baseline)

    # DataFrames over all trials

    @cached_property
    def trials(self) -> pd.DataFrame:
        """The finished trials, including those of a search.

        Returns:
            A row for each trial and corruption, with the columns of `trials/`, such as `trial_id`, `method`,
            `corruption`, `seed` and `accuracy`.
        """
        key_columns = ["trial_id", "corruption"]
        trials = self.studies[0].trials
        if len(self.studies) > 1:
            trials = pd.concat([study.trials for study in self.studies]).drop_duplicates(key_columns, ignore_index=True)
        return trials.merge(self._cells[key_columns].drop_duplicates()) if self.view.where else trials

    @cached_property
    def summary(self) -> pd.DataFrame:
        """The metric's mean and standard deviation over seeds, or over checkpoints if those are pooled.

        Returns:
            A row for each setting, method and `corruption`, which is `average` for the mean over corruptions. After
            the key columns come `corruption`, `mean`, `std`, `n`, `planned`, `diverged`, `collapsed`, `metric` and
            `unit`.
        """
        return aggregate_summary(self.panels).to_pandas()

    @cached_property
    def significance(self) -> pd.DataFrame:
        """The paired tests of each method against its base method, its controls and the baseline.

        Returns:
            A row for each comparison. After the key columns come `baseline`, `baseline_label`, `baseline_options`,
            `kind`, `n`, `mean_diff`, `ci_low`, `ci_high`, `p_t`, `p_exact`, `p_holm`, `effect_size`, `wins`, `losses`,
            `seeds_needed`, `significant`, `verdict`, `ci_images_low`, `ci_images_high`, `p_images`, `p_images_holm`,
            `metric` and `unit`.
        """
        return aggregate_significance(self.panels, self.comparisons).to_pandas()

    @cached_property
    def per_class(self) -> pd.DataFrame:
        """Each class's accuracy, averaged over corruptions, with its mean and standard deviation over seeds.

        Returns:
            A row for each setting, method and class. After the key columns come `class`, `class_name`, `mean`, `std`
            and `n`.
        """
        return aggregate_per_class(self.panels, self.per_image, self.class_names).to_pandas()

    @cached_property
    def changes(self) -> pd.DataFrame:
        """The number of images that each trial fixed and broke, compared with `source` on the same stream.

        Returns:
            A row for each trial and corruption that has such a trial of `source`. After the key columns come
            `trial_id`, `corruption`, `seed`, `samples`, `fixed` and `broke`.
        """
        return aggregate_changes(self.panels, self.per_image).to_pandas()

    def compare(self, baseline: str) -> pd.DataFrame:
        """Compute `significance` with another baseline.

        Args:
            baseline: The method or label that every other method is compared with.

        Returns:
            A row for each comparison, with the columns of `significance`.

        Raises:
            StudyError: If no method or label has the name `baseline`.
        """
        self._validate_baseline(baseline)
        comparisons = self._compare_panels(baseline, self._compute_per_image(baseline))
        return aggregate_significance(self.panels, comparisons).to_pandas()

    def tables(self) -> dict[str, pd.DataFrame]:
        """Tabulate the metric's mean by method and corruption, as the paper does.

        Returns:
            A DataFrame for each setting's title, of shape (method_count, corruption_count + 1). The index holds the
            labels, and the last column is `average`. A missing result is NaN.
        """
        frames: dict[str, pd.DataFrame] = {}
        for panel in self.panels:
            title = f"{panel.title} #{len(frames) + 1}" if panel.title in frames else panel.title
            frames[title] = pd.DataFrame(
                [[estimate.mean for estimate in estimates.values()] for estimates in panel.estimates],
                index=[row.label for row in panel.rows],
                columns=[*panel.corruptions, AVERAGE],
                dtype=float,
            )
        return frames

    # Single trials

    def predictions(self, trial_id: str, clean: bool = False) -> pd.DataFrame:
        """Read each image's outcome in one trial.

        Args:
            trial_id: A value of `trials["trial_id"]`.
            clean: Whether to read the outcomes of the frozen adapted model on `clean_data` instead of the stream's.

        Returns:
            A row for each image, in the order of the stream, with the columns `position`, `corruption`, `image`,
            `label`, `prediction`, `confidence` and `label_probability`. A gradual stream also has `severity`.

        Raises:
            StudyError: If no finished trial has this id, or if the requested outcomes are not stored.
        """
        store, trial = self._find_trial(trial_id)
        if clean and pd.isna(trial["clean_id"]):
            raise StudyError(f"Trial {trial_id} was not scored on clean images. Run its study with clean_data.")
        outcomes = store.read_outcomes(trial_id, None, trial["clean_id"] if clean else None)
        if outcomes is None:
            raise StudyError(
                f"Trial {trial_id} has no record of each image: it was stored in format 1 or by another release that "
                "kept none, or the file is damaged. Run its study again."
            )
        return convert_outcomes(outcomes)

    def against_source(self, trial_id: str) -> pd.DataFrame:
        """Compare each image's outcome in one trial with that of `source` on the same stream.

        Args:
            trial_id: A value of `trials["trial_id"]`.

        Returns:
            The rows and columns of `predictions`, with `source_prediction`, `fixed` (only the method is correct) and
            `broke` (only `source` is correct).

        Raises:
            StudyError: If `predictions` raises it, or if no trial of `source` has the same setting and seed.
        """
        predictions = self.predictions(trial_id)
        cells = self._cells
        stream_key = cells.loc[cells["trial_id"] == trial_id, [*SETTING_COLUMNS, "corruption", "seed"]].head(1)
        source_ids = cells[cells["method"] == SOURCE_METHOD].merge(stream_key)["trial_id"]
        if source_ids.empty:
            raise StudyError(f"No trial of `source` has the stream of trial {trial_id}. Add source to the methods.")
        return join_source_predictions(predictions, self.predictions(source_ids.iloc[0]))

    def saved_model(self, trial_id: str) -> "dict[str, Tensor]":
        """Load the adapted model that `save_model: true` stored for one trial.

        Args:
            trial_id: A value of `trials["trial_id"]`.

        Returns:
            The state dict on the CPU, with the keys of the source model.

        Raises:
            StudyError: If no finished trial has this id, or if the trial has no saved model.
        """
        from safetensors.torch import load

        store, _ = self._find_trial(trial_id)
        if not store.has_model(trial_id):
            raise StudyError(f"Trial {trial_id} has no saved model. Run its study with save_model: true.")
        return load(store.read(get_model_path(trial_id)) or b"")

    # The inputs of the report, which are not part of the user interface

    @property
    def warnings(self) -> list[str]:
        """The warnings that the runs recorded, each of which puts all their results in doubt."""
        return list(dict.fromkeys(text for study in self.studies for text in study.plan.study.get("warnings", [])))

    @property
    def study_stores(self) -> list[Store]:
        """The store of each study, by `study_index`."""
        return [study.store for study in self.studies]

    @cached_property
    def per_image(self) -> list[PerImageStatistics]:
        """The per-image statistics of each panel."""
        return self._compute_per_image(self.baseline)

    @cached_property
    def comparisons(self) -> list[list[Comparison]]:
        """The comparisons of each panel."""
        return self._compare_panels(self.baseline, self.per_image)

    @cached_property
    def class_names(self) -> list[list[str]]:
        """The class names of each panel."""
        return [
            self.studies[panel.cells["study_index"].iloc[0]].get_class_names(panel.setting) for panel in self.panels
        ]

    def get_study_value(self, key: str) -> Any:
        """Look up `key` in the stored description of each study.

        Returns:
            The first value that is not empty, or None.
        """
        return next(filter(None, (study.plan.study.get(key) for study in self.studies)), None)

    def _validate_baseline(self, name: str) -> None:
        if not any(find_rows_by_name(panel, name) for panel in self.panels):
            # This raises the error that lists the labels.
            resolve_name(name, dict.fromkeys(row.label for panel in self.panels for row in panel.rows), "baseline")

    def _compute_per_image(self, baseline: str | None) -> list[PerImageStatistics]:
        total_count = sum(len(panel.finished_cells) for panel in self.panels)
        read_count = 0

        def report_progress(cell_count: int) -> None:
            nonlocal read_count
            read_count += cell_count
            self._callback.on_outcomes_read(read_count, total_count)

        return [
            compute_per_image_statistics(
                panel,
                list(select_pairs(panel, baseline)),
                self.study_stores,
                with_histograms=len(self.panels) <= MAX_SETTINGS_WITH_ALL_FIGURES,
                on_cells_read=report_progress,
            )
            for panel in self.panels
        ]

    def _compare_panels(self, baseline: str | None, per_image: Sequence[PerImageStatistics]) -> list[list[Comparison]]:
        return [
            compare_rows(panel, baseline, statistics.image_variances)
            for panel, statistics in zip(self.panels, per_image, strict=True)
        ]

    def _find_trial(self, trial_id: str) -> tuple[Store, pd.Series]:
        for study in self.studies:
            records = study.trials[study.trials["trial_id"] == trial_id]
            if not records.empty:
                return study.store, records.iloc[0]
        raise StudyError(f"No finished trial of these results has the id {trial_id!r}. The ids are in results.trials.")
