"""The selection label, which states how independent the test data is of the data that selected a method's options."""

from collections.abc import Sequence

from .schema import SelectedOn, Study
from .trials import Trial


def compute_selection_label(selected_on: SelectedOn, test_trials: Sequence[Trial]) -> str:
    """Compare the data that a search selected on with the data of `test_trials`.

    Returns:
        "label-free" if the search read no labels. Otherwise "oracle" if a test trial shares a seed or a corruption
        with the search, "disjoint" if every test trial also uses the other half of the images, and else "held-out".
    """
    if selected_on.by != "accuracy":
        return "label-free"
    corruptions = set(selected_on.corruption)
    seeds = set(selected_on.seed)
    if any(trial.seed in seeds or corruptions.intersection(trial.corruptions) for trial in test_trials):
        return "oracle"
    test_subsets = {trial.setting.subset for trial in test_trials}
    uses_both_halves = test_subsets | {selected_on.subset} == {"search", "test"}
    return "disjoint" if uses_both_halves and selected_on.subset not in test_subsets else "held-out"


def get_study_selection_label(study: Study, test_trials: Sequence[Trial]) -> str | None:
    """Return the selection label of a study that runs no search, such as one that an earlier search wrote.

    Any claim other than "oracle" becomes "unverified" unless `study.selected_on` records the evidence for it.
    """
    if study.selected_on:
        return compute_selection_label(study.selected_on, test_trials)
    return study.selection if study.selection in (None, "oracle") else "unverified"
