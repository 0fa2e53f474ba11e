"""Detection of an error that would fail every trial of a sweep."""

from collections.abc import Hashable, Iterable

from paretotta.orchestrator.trial.prepared import PreparedTrial

# Fewer failures than this are weak evidence, and cost little time.
MIN_FAILURE_COUNT = 8
# Only the start of a summary is compared, because the rest may contain sizes or addresses that differ between trials.
SUMMARY_PREFIX_LENGTH = 40


def _get_factors(trial: PreparedTrial) -> set[Hashable]:
    """Return the method, the setting and the corruptions of `trial`, any of which could cause its failure."""
    return {trial.method_id, trial.setting, trial.corruptions}


class SystematicFailureDetector:
    """Confirms a systematic failure once every factor has failed with the same error, and no trial has succeeded."""

    def __init__(self) -> None:
        self.has_success = False
        self._untested_factors: set[Hashable] = set()
        self._summary_prefixes: set[str] = set()
        self._failure_count = 0

    def add_trials(self, trials: Iterable[PreparedTrial]) -> None:
        for trial in trials:
            self._untested_factors |= _get_factors(trial)

    def record_success(self) -> None:
        self.has_success = True

    def record_failure(self, trial: PreparedTrial, summary: str) -> None:
        self._untested_factors -= _get_factors(trial)
        self._summary_prefixes.add(summary[:SUMMARY_PREFIX_LENGTH])
        self._failure_count += 1

    @property
    def _is_possible(self) -> bool:
        return not self.has_success and len(self._summary_prefixes) <= 1

    @property
    def is_newly_suspected(self) -> bool:
        """Whether exactly two trials have finished, and both failed with the same error."""
        return self._is_possible and self._failure_count == 2

    @property
    def is_confirmed(self) -> bool:
        return self._is_possible and self._failure_count >= MIN_FAILURE_COUNT and not self._untested_factors

    def prioritize_untested(self, trials: Iterable[PreparedTrial]) -> list[PreparedTrial]:
        """Reorder `trials` so that a few at the front cover all untested factors, which decides the question early."""
        uncovered_factors = set(self._untested_factors)
        covering_trials = []
        other_trials = []
        for trial in trials:
            factors = _get_factors(trial)
            if factors & uncovered_factors:
                covering_trials.append(trial)
                uncovered_factors -= factors
            else:
                other_trials.append(trial)
        return covering_trials + other_trials
