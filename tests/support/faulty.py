"""An objective with injectable faults. Tests copy this file beside a study, as a user's method."""

import os
import signal
import time
from pathlib import Path

import psutil
import ray
import torch

from paretotta.methods import Objective, entropy


def consume_trigger(path):
    """Return whether the trigger file at `path` exists, and delete it so that its fault occurs only once."""
    if not path.exists():
        return False
    path.unlink()
    return True


class FaultInjector(Objective):
    """TENT's entropy objective, with faults that files in the directory `trigger_directory` trigger.

    Each step appends a line to the file `log` in that directory, and sleeps for `pause_seconds`. The option `tag`
    identifies the trial. The trigger files are:

        raise-TAG                Raise a RuntimeError.
        always-die-TAG           Kill the process in every attempt.
        die-TAG-at-STEP          Kill the process, once.
        interrupt-TAG-at-STEP    Raise KeyboardInterrupt, once.
        out-of-memory-TAG        Raise OutOfMemoryError, unless the actor has a whole GPU.
        hold-TAG-at-STEP         Block until the file is deleted.
    """

    defaults = {"trigger_directory": "", "tag": 0, "pause_seconds": 0.0}  # noqa: RUF012
    step_count = 0

    def losses(self, images, logits, forward):
        directory = Path(self.options["trigger_directory"])
        tag = self.options["tag"]
        with (directory / "log").open("a") as log:
            print(tag, self.step_count, os.getpid(), time.time(), psutil.Process().memory_info().rss, file=log)
        if (directory / f"raise-{tag}").exists():
            raise RuntimeError("injected fault")
        if (directory / f"always-die-{tag}").exists() or consume_trigger(directory / f"die-{tag}-at-{self.step_count}"):
            os.kill(os.getpid(), signal.SIGKILL)
        if consume_trigger(directory / f"interrupt-{tag}-at-{self.step_count}"):
            raise KeyboardInterrupt
        if (directory / f"out-of-memory-{tag}").exists():
            bundle = ray.util.get_current_placement_group().bundle_specs[0]
            if bundle["GPU"] < 1:
                raise torch.OutOfMemoryError("injected")
        while (directory / f"hold-{tag}-at-{self.step_count}").exists():
            time.sleep(0.05)
        time.sleep(self.options["pause_seconds"])
        return entropy(logits), None

    def after_step(self, step):
        self.step_count += 1
