"""The progress bar of a sweep and of a report."""

from typing import Self

from rich.text import Text

from paretotta.orchestrator.errors import redact_urls
from paretotta.orchestrator.progress import ProgressCallback, TrialOutcome

from .terminal import create_progress_bar

# Reading the outcomes of fewer trials takes under a second, and gets no bar.
MIN_TRIALS_FOR_READING_BAR = 1000


class TerminalProgress(ProgressCallback):
    """A context manager that shows a sweep's messages and progress on stderr.

    Args:
        is_live: Whether to redraw the bar in place. That takes over the terminal, so a debugger could not use it.
    """

    def __init__(self, is_live: bool) -> None:
        self.done_count = 0
        self._failed_count = 0
        self._finished_count = 0
        self._planned_count = 0
        self._read_count = 0
        self._is_live = is_live
        self._bar = create_progress_bar()
        self._trials_task = self._bar.add_task("Trials", total=0, visible=False)
        self._reading_task = self._bar.add_task("Reading outcomes", total=0, visible=False)

    def __enter__(self) -> Self:
        if self._is_live:
            self._bar.start()
        return self

    def __exit__(self, *exception_info: object) -> None:
        if self._is_live:
            self._bar.stop()

    def on_message(self, text: str) -> None:
        self._bar.console.print(Text(redact_urls(text)), soft_wrap=True)

    def on_warning(self, text: str) -> None:
        self.on_message(f"warning: {text}")

    def on_trials_planned(self, trial_count: int) -> None:
        self._planned_count += trial_count
        self._bar.update(self._trials_task, total=self._planned_count, visible=True)

    def on_trial_finished(self, outcome: TrialOutcome) -> None:
        self._finished_count += 1
        if outcome == "done":
            self.done_count += 1
        elif outcome == "failed":
            self._failed_count += 1
        description = f"Trials ({self._failed_count} failed)" if self._failed_count else "Trials"
        self._bar.update(self._trials_task, advance=1, description=description)
        self._print_at_deciles(self._finished_count - 1, self._finished_count, self._planned_count)

    def on_outcomes_read(self, read_count: int, total_count: int) -> None:
        if total_count >= MIN_TRIALS_FOR_READING_BAR:
            self._bar.update(self._reading_task, completed=read_count, total=total_count, visible=True)
            self._print_at_deciles(self._read_count, read_count, total_count)
            self._read_count = read_count

    def _print_at_deciles(self, previous_count: int, count: int, total_count: int) -> None:
        """Print the bar after each tenth of the work if it is not redrawn, such as when stderr is a log file."""
        is_redrawn = self._is_live and self._bar.console.is_terminal
        has_crossed_decile = 10 * count // total_count > 10 * previous_count // total_count
        if not is_redrawn and count < total_count and has_crossed_decile:
            self._bar.console.print(self._bar.get_renderable())
