"""Drawing candidates from a grid or from Optuna's ask-and-tell interface."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import optuna
from optuna.samplers import BaseSampler, RandomSampler, TPESampler

from .space import OptionValues, SearchSpace, create_grid, round_value

logger = logging.getLogger(__name__)

# TPE draws at random until it has this many scores, and pruning starts after as many candidates.
STARTUP_CANDIDATE_COUNT = 4
# A sampler can keep proposing values that were already tried. After this many consecutive duplicates, a random sampler
# draws the next candidate.
DUPLICATES_BEFORE_FALLBACK = 30
# After this many consecutive duplicates, the space is considered exhausted.
MAX_DUPLICATES = 300


@dataclass(frozen=True, kw_only=True)
class Proposal:
    """The option values of a candidate, and the callback that reports its score to the sampler."""

    values: OptionValues
    report_score: Callable[[float], object]


def generate_proposals(
    algorithm: str, space: SearchSpace, budget: int, is_new: Callable[[OptionValues], bool]
) -> Iterator[Proposal]:
    """Draw proposals lazily, so that each can depend on the scores that have been reported before it.

    Args:
        algorithm: "grid", "random" or "tpe".
        space: The distribution of each option.
        budget: The maximum size of a grid. The other algorithms continue until the space is exhausted.
        is_new: A predicate that is called once for each draw. Draws for which it returns False are skipped.
    """
    if algorithm == "grid":
        return _generate_grid_proposals(space, budget, is_new)
    return _generate_optuna_proposals(algorithm, space, is_new)


def _generate_grid_proposals(
    space: SearchSpace, budget: int, is_new: Callable[[OptionValues], bool]
) -> Iterator[Proposal]:
    for values in create_grid(space, budget):
        if is_new(values):
            yield Proposal(values=values, report_score=lambda score: None)


def _create_sampler(algorithm: str) -> BaseSampler:
    if algorithm == "tpe":
        return TPESampler(seed=0, n_startup_trials=STARTUP_CANDIDATE_COUNT, constant_liar=True)
    return RandomSampler(seed=0)


def _generate_optuna_proposals(
    algorithm: str, space: SearchSpace, is_new: Callable[[OptionValues], bool]
) -> Iterator[Proposal]:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    fallback_sampler = RandomSampler(seed=1)
    sampler = _create_sampler(algorithm)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    option_names = ", ".join(space)
    duplicate_count = 0
    has_logged_fallback = False
    while duplicate_count < MAX_DUPLICATES:
        uses_fallback = duplicate_count >= DUPLICATES_BEFORE_FALLBACK
        if uses_fallback and not has_logged_fallback:
            logger.info(
                "The %s search over %s drew %d duplicates in a row, so a fallback sampler draws at random.",
                algorithm,
                option_names,
                duplicate_count,
            )
            has_logged_fallback = True
        study.sampler = fallback_sampler if uses_fallback else sampler
        optuna_trial = study.ask(space)
        values = {name: round_value(value, space[name]) for name, value in optuna_trial.params.items()}
        if is_new(values):
            duplicate_count = 0
            yield Proposal(values=values, report_score=partial(study.tell, optuna_trial))
        else:
            duplicate_count += 1
            study.tell(optuna_trial, state=optuna.trial.TrialState.FAIL)
    logger.info("The search over %s ends early, after %d duplicates in a row.", option_names, duplicate_count)
