"""The search for one method in one setting.

A search is a deterministic function of the scores that it receives, so a rerun replays it from the stored trials.
"""

from collections.abc import Generator
from dataclasses import dataclass, field, replace
from itertools import islice
from statistics import fmean, median

from paretotta.orchestrator.study.methods import Method, MethodEntry
from paretotta.orchestrator.study.schema import Case, Search
from paretotta.orchestrator.study.trials import ExtraOutputs, Setting, Trial, split_into_streams

from .sampling import STARTUP_CANDIDATE_COUNT, generate_proposals
from .space import OptionValues, SearchSpace, count_combinations

# A candidate is never pruned on the score of a single seed.
_MIN_SEEDS_BEFORE_PRUNING = 2


@dataclass(frozen=True, kw_only=True)
class TrialScore:
    """The result of one selection trial.

    Attributes:
        trial_id: The id of the trial.
        accuracy: The mean accuracy over the trial's corruptions, in percent.
        seconds: The duration of the trial.
        score: The value of `search.select_by`, in percent. Higher is better.
    """

    trial_id: str
    accuracy: float
    seconds: float
    score: float


@dataclass(kw_only=True)
class Candidate:
    """One point of the search space, with the results of its trials.

    Attributes:
        values: The values of the searched options.
        method: The method with these values and the fixed options.
        trial_scores: The results of its trials so far, ordered by seed and then by stream.
        pruned: Whether it was stopped before it ran on every seed.
    """

    values: OptionValues
    method: Method
    trial_scores: list[TrialScore] = field(default_factory=list)
    pruned: bool = False

    @property
    def score(self) -> float:
        return fmean(outcome.score for outcome in self.trial_scores)

    @property
    def accuracy(self) -> float:
        return fmean(outcome.accuracy for outcome in self.trial_scores)


# It yields the trials to run, and is sent their scores in the same order.
type SearchGenerator = Generator[list[Trial], list[TrialScore]]


@dataclass(kw_only=True)
class MethodSearch:
    """The state of the search for one method in one setting, which `steps` advances.

    Attributes:
        case: The case that the winner is tested in.
        setting: One of the settings of `case`.
        entry: The method's entry in the study.
        fixed_options: The values of the options of `entry` that are not searched.
        space: The distributions of the searched options. It is empty if the method has nothing to search.
        corruptions: The corruptions that candidates are scored on.
        search: The `search` section of the study.
        budget: The maximum number of candidates.
        candidates: The candidates of the finished rounds.
    """

    case: Case
    setting: Setting
    entry: MethodEntry
    fixed_options: OptionValues
    space: SearchSpace
    corruptions: tuple[str, ...]
    search: Search
    budget: int
    candidates: list[Candidate] = field(default_factory=list)

    @property
    def winner(self) -> Method:
        """The unpruned candidate with the highest score, or the method with only its fixed options if none exists."""
        unpruned = [candidate for candidate in self.candidates if not candidate.pruned]
        if not unpruned:
            return self._create_method({})
        return max(unpruned, key=lambda candidate: candidate.score).method

    @property
    def selection_setting(self) -> Setting:
        return replace(self.setting, subset="search") if self.search.disjoint_images else self.setting

    @property
    def test_setting(self) -> Setting:
        return replace(self.setting, subset="test") if self.search.disjoint_images else self.setting

    @property
    def selection_streams(self) -> list[tuple[str, ...]]:
        """The corruptions of each stream that a candidate runs on with each seed."""
        return split_into_streams(self.setting.protocol, self.corruptions)

    @property
    def max_candidate_count(self) -> int:
        return int(min(self.budget, count_combinations(self.space))) if self.space else 0

    @property
    def max_trial_count(self) -> int:
        """The number of selection trials if every candidate is drawn and none is pruned."""
        return self.max_candidate_count * len(self.selection_streams) * len(self.search.seed)

    def create_selection_trials(self, method: Method, seeds: list[int]) -> list[Trial]:
        """Create the trials that score `method`, ordered by seed and then by stream."""
        setting = self.selection_setting
        return [
            Trial(
                setting=setting, method=method, corruptions=stream, seed=seed, cosines=0, extra_outputs=ExtraOutputs()
            )
            for seed in seeds
            for stream in self.selection_streams
        ]

    def create_test_trials(self) -> list[Trial]:
        """Create the trials that test the winner on the corruptions and seeds of the case."""
        case = self.case
        setting = self.test_setting
        winner = self.winner
        extras = ExtraOutputs.from_case(case)
        return [
            Trial(
                setting=setting,
                method=winner,
                corruptions=stream,
                seed=seed,
                cosines=case.cosines,
                extra_outputs=extras,
            )
            for stream in split_into_streams(setting.protocol, case.corruption)
            for seed in case.seed
        ]

    def generate_trials(self) -> SearchGenerator:
        """Run the search as a generator, which yields lists of trials and must be sent their scores in order."""
        seen_options: set[str] = set()

        def register_if_new(values: OptionValues) -> bool:
            # Resolved options are compared, because different values can give the same method.
            options = repr(self._create_method(values).options)
            is_new = options not in seen_options
            seen_options.add(options)
            return is_new

        all_proposals = generate_proposals(self.search.algorithm, self.space, self.budget, register_if_new)
        remaining_proposals = islice(all_proposals, self.max_candidate_count)
        # The round size does not depend on the cluster size, so that a search draws the same candidates anywhere.
        uses_earlier_scores = self.search.algorithm == "tpe" or self.search.prune
        round_size = self.search.parallel if uses_earlier_scores else None
        while proposals := list(islice(remaining_proposals, round_size)):
            candidates = [
                Candidate(values=proposal.values, method=self._create_method(proposal.values)) for proposal in proposals
            ]
            yield from self._run_round(candidates)
            for proposal, candidate in zip(proposals, candidates, strict=True):
                proposal.report_score(candidate.score)

    def _create_method(self, values: OptionValues) -> Method:
        return self.entry.create_method(self.fixed_options | values)

    def _run_round(self, candidates: list[Candidate]) -> SearchGenerator:
        """Score `candidates`. With pruning, those below the median on the first seeds skip the remaining seeds."""
        seeds = self.search.seed
        # Pruning skips whole seeds, and never stops a trial in the middle of its stream.
        if self.search.prune and len(self.candidates) >= STARTUP_CANDIDATE_COUNT:
            first_seed_count = max(_MIN_SEEDS_BEFORE_PRUNING, len(seeds) // 2)
        else:
            first_seed_count = len(seeds)
        yield from self._run_trials(candidates, seeds[:first_seed_count])
        if remaining_seeds := seeds[first_seed_count:]:
            threshold = self._compute_median_score(first_seed_count)
            for candidate in candidates:
                candidate.pruned = candidate.score < threshold
            unpruned = [candidate for candidate in candidates if not candidate.pruned]
            yield from self._run_trials(unpruned, remaining_seeds)
        self.candidates += candidates

    def _compute_median_score(self, seed_count: int) -> float:
        """Compute the median score of the candidates of earlier rounds on their first `seed_count` seeds."""
        trial_count = seed_count * len(self.selection_streams)
        return median(
            fmean(outcome.score for outcome in candidate.trial_scores[:trial_count]) for candidate in self.candidates
        )

    def _run_trials(self, candidates: list[Candidate], seeds: list[int]) -> SearchGenerator:
        trials = [trial for candidate in candidates for trial in self.create_selection_trials(candidate.method, seeds)]
        scores = yield trials
        trials_per_candidate = len(seeds) * len(self.selection_streams)
        for index, candidate in enumerate(candidates):
            start = index * trials_per_candidate
            candidate.trial_scores += scores[start : start + trials_per_candidate]
