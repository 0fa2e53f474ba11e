"""The Tune trainable that runs attempts."""

import os
import pickle
import signal
import traceback
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ray
from ray import tune

from paretotta.orchestrator.errors import format_exception
from paretotta.orchestrator.execution.backend import Attempt, Failure, WorkerError
from paretotta.orchestrator.system.memory import disable_memory_trimming

from .actor_output import ActorOutput
from .asset_server import OutputLocation
from .messages import AttemptRequest
from .runtime import USER_HOME_VARIABLE

if TYPE_CHECKING:
    from paretotta.orchestrator.execution.worker import Worker

# A hang in C code ends the process after this multiple of `stall_seconds`. It exceeds 1, so that the watchdog, which
# keeps the actor alive, handles every hang that it can interrupt.
HANG_TIMEOUT_FACTOR = 1.5


def create_tune_config(request: AttemptRequest, asset_server_name: str) -> dict[str, Any]:
    """Create the config of a `TrialActor`, which Tune requires to be a dict."""
    return {"request": request, "asset_server_name": asset_server_name}


def get_request(config: dict[str, Any]) -> AttemptRequest:
    request: AttemptRequest = config["request"]
    return request


class TrialActor(tune.Trainable):
    """An actor that Tune reuses for one attempt after another.

    The scheduler imports this class, so every module that needs torch is imported inside a method.
    """

    _worker: "Worker | None" = None

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        request = get_request(config)
        return tune.PlacementGroupFactory([{"CPU": request.cpu_count, "GPU": request.gpu_share}])

    def setup(self, config: dict[str, Any]) -> None:
        # An embedded Ray runs with a temporary HOME, but libraries and the user's code need the real one.
        if USER_HOME_VARIABLE in os.environ:
            os.environ["HOME"] = os.environ[USER_HOME_VARIABLE]
        from .node_assets import NodeAssets

        disable_memory_trimming()
        self._asset_server: Any = ray.get_actor(config["asset_server_name"])
        self._assets = NodeAssets(self._asset_server)
        self._output = ActorOutput(Path(self.logdir) / "output.txt")
        # Ray would convert SIGTERM to a SystemExit, which is indistinguishable from a `sys.exit` in the user's code.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """Accept the next attempt, which `step` reads from `self.config`."""
        return True

    def step(self) -> dict[str, Any]:
        """Run the attempt until its next event.

        Raises:
            WorkerError: If an exception escapes the worker. Tune then replaces this actor instead of reusing it.
        """
        self._output.clear()
        try:
            if self._worker is None:
                self._worker = self._create_worker()
            event = self._worker.advance()
        except WorkerError as error:
            raise WorkerError(self._attach_output(error.failure), error.log_records) from None
        except ray.exceptions.RayError:
            raise
        except BaseException as error:
            # The scheduler cannot unpickle an exception of torch or of the user's code, so it gets text.
            failure = Failure(summary=format_exception(error), traceback=traceback.format_exc())
            raise WorkerError(self._attach_output(failure)) from None
        finally:
            self._output.cancel_hang_timeout()
        if event.failure is not None:
            event = replace(event, failure=self._attach_output(event.failure))
        if event.kind != "checkpoint":
            self._worker = None
        return {"event": event, "done": self._worker is None}

    def _attach_output(self, failure: Failure) -> Failure:
        return replace(failure, output=self._output.read_tail())

    def _create_worker(self) -> "Worker":
        from paretotta.orchestrator.execution.worker import Worker

        request = get_request(self.config)
        location = OutputLocation(node_id=ray.get_runtime_context().get_node_id(), path=str(self._output.path))
        self._asset_server.set_output_location.remote(request.trial_id, location)
        attempt: Attempt = pickle.loads(request.pickled_attempt)
        if request.has_checkpoint:
            attempt = replace(attempt, checkpoint=self._assets.fetch_bytes(request.trial_id, remove=True))
        if attempt.trial.setting.model.scheme == "robustbench":
            from paretotta.orchestrator.models.robustbench_zoo import import_robustbench

            import_robustbench()
        return Worker(
            attempt,
            self._assets,
            on_stall=partial(self._asset_server.report_stall.remote, request.trial_id),
            on_watchdog_tick=partial(self._output.reset_hang_timeout, HANG_TIMEOUT_FACTOR * attempt.stall_seconds),
        )
