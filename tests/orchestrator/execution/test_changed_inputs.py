"""A sweep stores no result whose data, files or code differ from those that the trial's id was computed from."""

import numpy as np
import pytest
from cli_process import list_trial_files
from input_files import write_study
from local_sweeps import run_locally, write_user_study

from paretotta.orchestrator.errors import ExecutionError, StudyError
from paretotta.orchestrator.trial import integrity

pytestmark = [pytest.mark.usefixtures("no_mirror"), pytest.mark.slow]

READER_TEMPLATE = """
DIRECTORY = os.path.dirname(__file__)

class Reader(Adapter):
    def setup(self):
        self.batches = 0
        {in_setup}

    def step(self, images):
        self.batches += 1
        {in_step}
        return self.forward(images)
"""
# The file's name is not a literal, so the trial's id cannot include the file.
LOAD_COMPUTED_PATH = "np.load(f'{DIRECTORY}/prior{2 + 2}.npy')"


def write_reader_study(directory, *, in_setup="", in_step=""):
    """Write the file prior4.npy, and a study whose method runs these statements in `setup` and in `step`."""
    np.save(directory / "prior4.npy", np.ones(4))
    code = READER_TEMPLATE.format(in_setup=in_setup, in_step=in_step)
    return write_user_study(directory, code, method="user.py:Reader")


@pytest.mark.parametrize("restores_data", [False, True])
def test_data_modified_during_trial_is_never_stored(tmp_path, restores_data):
    # Another process modifies the data, because a method may not read a file itself.
    invert_script = f"import numpy; p = numpy.load('{tmp_path}/data/fog.npy', 'r+'); p[:] = 255 - p; p.flush()"
    trigger_path = tmp_path / "trigger"
    code = f"""
        import subprocess, sys
        class ModifiesData(Adapter):
            def step(self, images):
                if os.path.exists("{trigger_path}") and (self.batches == 0 or ({restores_data} and self.batches == 2)):
                    subprocess.run([sys.executable, "-c", {invert_script!r}], check=True)
                    if self.batches == 2:
                        os.remove("{trigger_path}")
                return self.forward(images)
    """
    study = write_user_study(tmp_path, code, model="model.py:perfect", method="user.py:ModifiesData")
    trigger_path.touch()
    if restores_data:
        assert run_locally(study).trials["accuracy"].tolist() == [100]
    else:
        with pytest.raises(ExecutionError, match="have changed since the sweep began") as raised:
            run_locally(study)
        assert not list_trial_files(tmp_path / "out")
        assert not any(word in str(raised.value).lower() for word in ("delete", "remove"))


def test_modified_file_read_by_model_fails_trial(tmp_path):
    code = f"""
        class ReadsScale(nn.Module):
            def forward(self, x):
                return x.flatten(1)[:, :4] + float(open("{tmp_path}/scale").read())
        def build(): return ReadsScale()
        class WritesScale(Adapter):
            def step(self, images):
                open("{tmp_path}/scale", "w").write("2")
                return self.forward(images)
    """
    (tmp_path / "scale").write_text("1")
    with pytest.raises(ExecutionError, match="model's operations depend on is not as it was"):
        run_locally(write_user_study(tmp_path, code, model="user.py:build", method="user.py:WritesScale"))


def test_untracked_file_read_in_setup_is_rejected_before_any_trial(tmp_path):
    study = write_reader_study(tmp_path, in_setup=LOAD_COMPUTED_PATH)
    with pytest.raises(StudyError, match=r"prior4\.npy while it runs"):
        run_locally(study)
    assert not (tmp_path / "out").exists()


def test_untracked_file_read_in_late_step_stores_nothing(tmp_path):
    study = write_reader_study(tmp_path, in_step=f"if self.batches == 3: {LOAD_COMPUTED_PATH}")
    with pytest.raises(ExecutionError, match=r"prior4\.npy while it runs"):
        run_locally(study)
    assert list_trial_files(tmp_path / "out") == []


@pytest.mark.parametrize(
    "statement",
    [
        "np.load(os.path.join(DIRECTORY, 'prior4.npy'))",
        "np.save(f'{DIRECTORY}/scratch{1}', np.ones(4)); np.load(f'{DIRECTORY}/scratch{1}.npy')",
        "import colorsys, wave",
    ],
)
def test_method_may_read_named_files_written_files_and_libraries(tmp_path, statement):
    assert len(run_locally(write_reader_study(tmp_path, in_step=statement)).trials) == 1


def test_code_version_mismatch_on_worker_fails_trial(tmp_path, monkeypatch):
    get_version = integrity.get_loaded_code_version
    monkeypatch.setattr(
        integrity, "get_loaded_code_version", lambda name: "2+edit.0" if name == "tent" else get_version(name)
    )
    with pytest.raises(ExecutionError, match=r"1 done, 0 running, 1 failed(.|\n)*paretotta differs"):
        run_locally(write_study(tmp_path, method=["source", "tent"]))
