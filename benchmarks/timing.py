"""Wall-clock timing of several implementations, interleaved so that a slow period of the machine affects all."""

import time
from collections.abc import Callable, Mapping
from statistics import median


def measure_seconds(function: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def measure_interleaved(
    functions: Mapping[str, Callable[[], object]], round_count: int, warmup_count: int = 0
) -> dict[str, list[float]]:
    """Call each function once per round, reversing their order in every second round.

    Returns:
        For each name, the seconds of the `round_count` rounds that follow `warmup_count` discarded ones.
    """
    timings: dict[str, list[float]] = {name: [] for name in functions}
    for round_index in range(warmup_count + round_count):
        names = reversed(list(functions)) if round_index % 2 else list(functions)
        for name in names:
            timings[name].append(measure_seconds(functions[name]))
    return {name: seconds[warmup_count:] for name, seconds in timings.items()}


def format_ratio(numerators: list[float], denominators: list[float]) -> str:
    """Format the ratio of the medians, followed by the range of the per-round ratios."""
    ratios = [numerator / denominator for numerator, denominator in zip(numerators, denominators, strict=True)]
    return f"{median(numerators) / median(denominators):.2f} ({min(ratios):.2f}-{max(ratios):.2f})"
