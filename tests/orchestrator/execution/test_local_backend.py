"""The behavior that is specific to `--local`."""

from types import SimpleNamespace

import pytest
import torch
from cli_process import run_cli
from local_sweeps import run_locally, write_failing_study, write_user_study

from paretotta.orchestrator import run_study
from paretotta.orchestrator.errors import ExecutionError, StudyError
from paretotta.orchestrator.execution import worker

pytestmark = [pytest.mark.usefixtures("no_mirror"), pytest.mark.slow]


@pytest.mark.parametrize("error_type", ["torch.AcceleratorError", "RuntimeError"])
def test_cuda_error_ends_local_run_and_stores_failure(tmp_path, monkeypatch, error_type):
    def empty_cache():
        raise torch.AcceleratorError("CUDA error: the context is unusable")

    cuda = SimpleNamespace(is_initialized=lambda: True, empty_cache=empty_cache)
    monkeypatch.setattr(worker, "torch", SimpleNamespace(cuda=cuda, AcceleratorError=torch.AcceleratorError))
    study = write_failing_study(tmp_path, f"{error_type}('CUDA error: device-side assert')", seed=[0, 1])
    with pytest.raises(ExecutionError, match=r"no longer use the GPU.*\n.*device-side assert\nAt .*user\.py, line"):
        run_locally(study)
    (failure_path,) = tmp_path.glob("out/failures/*.txt")
    assert "Traceback" in failure_path.read_text()


def test_unpicklable_model_runs_locally_and_is_rejected_before_ray_starts(tmp_path):
    code = "import weakref\ndef build(): net = group(); net.reference = weakref.ref(net); return net"
    study = write_user_study(tmp_path, code, model="user.py:build")
    with pytest.raises(StudyError, match=r"user\.py:build cannot be sent to the workers.*--local"):
        run_study(study, tmp_path / "out")
    assert not (tmp_path / "out").exists()
    assert len(run_locally(study).trials) == 1


def test_print_and_breakpoint_work_without_stall_warning(tmp_path):
    code = """
        class Debugged(Adapter):
            def step(self, images):
                print("batch", self.batches)
                if self.batches == 1:
                    breakpoint()
                return self.forward(images)
    """
    study = write_user_study(tmp_path, code, method="user.py:Debugged", stall_seconds=1)
    commands_path = tmp_path / "debugger_commands"
    commands_path.write_text("!time.sleep(2)\np 6 * 7, len(images)\ncontinue\n")
    with commands_path.open() as stdin:
        output = run_cli("run", study, "--local", "--out", tmp_path / "out", stdin=stdin)
    assert all(text in output for text in ("batch 2", "(42, 16)", "Ran 1 trials", "mlflow ui"))
    assert "progress" not in output
