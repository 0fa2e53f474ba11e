"""Studies on datasets in the layouts in which they are distributed.

The `perfect` model reads each label from a pixel, so an accuracy of 100 shows that the labels are correct.
"""

import shutil
from importlib.resources import files

import numpy as np
import pytest
from input_files import create_pixels, write_arrays, write_class_directories, write_study

from paretotta.datasets.build import build_dataset
from paretotta.datasets.classes import get_imagenet_wordnet_ids
from paretotta.datasets.clean import open_clean_images
from paretotta.datasets.layouts import open_dataset
from paretotta.orchestrator import run_study, run_trial
from paretotta.orchestrator.errors import StudyError
from paretotta.orchestrator.planning import plan_study
from paretotta.orchestrator.preparation.preparer import TrialPreparer

pytestmark = pytest.mark.usefixtures("no_mirror")


def write_source_study(directory, **keys):
    defaults = {"model": "model.py:perfect", "method": "source", "corruption": "all", "protocol": "continual"}
    return write_study(directory, **defaults | keys)


def run_and_score(directory, **keys):
    """Run one trial, and return [corruption, severity, samples, accuracy] for each of its corruptions."""
    rows = run_trial(write_source_study(directory, **keys))
    return rows[["corruption", "severity", "samples", "accuracy"]].to_numpy().tolist()


def write_images_and_labels(directory, images_filename, labels_filename, is_grayscale=False):
    images, labels = create_pixels()
    directory.mkdir(parents=True, exist_ok=True)
    np.save(directory / images_filename, images[..., :1] if is_grayscale else images)
    np.save(directory / labels_filename, labels)


def test_custom_corruption_names_resolve_and_omitted_ones_are_noted(tmp_path):
    data_directory = write_arrays(tmp_path / "data", ("sparkles", "Gaussian Noise", "spatter"))
    np.save(data_directory / "clean.npy", create_pixels()[0])
    assert run_and_score(tmp_path) == [[name, 5, 40, 100] for name in ("gaussian_noise", "spatter", "sparkles")]
    assert "all leaves out clean in data" in plan_study(write_source_study(tmp_path), {}).notes[0]
    assert run_and_score(tmp_path, corruption="Clean") == [["clean", 0, 40, 100]]
    with pytest.raises(StudyError, match="Did you mean 'sparkles'"):
        run_and_score(tmp_path, corruption="sparkels")


def test_custom_corruptions_load_from_group_directories(tmp_path):
    for relative_path in ("depth/near_focus/5", "fog_3d/5", "fog_3d/1"):
        write_class_directories(tmp_path / "data" / relative_path)
    assert run_and_score(tmp_path) == [["fog_3d", 5, 40, 100], ["near_focus", 5, 40, 100]]


@pytest.mark.parametrize("class_names", [("a", "b", "c", "d"), ("1", "2", "3", "4")])
def test_domains_form_streams_and_table_columns(tmp_path, class_names):
    write_class_directories(tmp_path / "data/PACS/sketch", class_names)
    write_class_directories(tmp_path / "data/PACS/Real World/images", (None, *class_names[1:]), count=20)
    (tmp_path / "data/PACS/splits").mkdir()
    expected = [["sketch", 0, 40, 100], ["Real World", 0, 15, 100]]
    assert run_and_score(tmp_path, corruption=["sketch", "real_world"]) == expected
    if class_names[0] == "a":
        study_path = write_source_study(
            tmp_path, model="model.py:group", method=["source", "tent"], protocol="standard"
        )
        (table,) = run_study(study_path, tmp_path / "out", local=True).tables().values()
        assert list(table) == ["Real World", "sketch", "average"]


def test_single_severity_arrays_have_severity_zero(tmp_path):
    for name in ("fog", "identity"):
        directory = tmp_path / "mnist/data" / name
        write_images_and_labels(directory, "test_images.npy", "test_labels.npy", is_grayscale=True)
        write_images_and_labels(directory, "train_images.npy", "train_labels.npy")
    assert run_and_score(tmp_path / "mnist") == [["fog", 0, 40, 100], ["identity", 0, 40, 100]]

    write_images_and_labels(tmp_path / "v6/data", "cifar10.1_v6_data.npy", "cifar10.1_v6_labels.npy")
    assert run_and_score(tmp_path / "v6") == [["natural", 0, 40, 100]]

    write_images_and_labels(tmp_path / "one/data", "fog.npy", "labels.npy")
    assert run_and_score(tmp_path / "one") == [["fog", 0, 40, 100]]
    with pytest.raises(StudyError, match="seems to hold only one"):
        run_and_score(tmp_path / "one", severity=3)


def test_numbered_and_wordnet_directories_map_to_model_outputs(tmp_path):
    def read_labels(directory, output_count):
        return sorted(set(open_dataset(directory, output_count=output_count).get_images("natural", 0).labels))

    numbered_directory = write_class_directories(tmp_path / "v2", ("0", "2", "10", "999"))
    assert read_labels(numbered_directory, 1000) == [0, 2, 10, 999]

    wordnet_directory = write_class_directories(tmp_path / "tiny", ("n01443537", "n01629819", "n01641577", "n01644900"))
    assert read_labels(wordnet_directory, 4) == [0, 1, 2, 3]
    assert read_labels(wordnet_directory, 1000) == [1, 25, 30, 32]
    build_dataset(*open_clean_images(str(wordnet_directory), train=False), tmp_path / "data", corruptions=[])
    assert run_and_score(tmp_path) == [["clean", 0, 40, 100]]


def test_class_list_selects_directories_and_rejects_misspellings(tmp_path):
    write_class_directories(tmp_path / "data", ("zebra", "horse", "yak", "ant"))
    write_class_directories(tmp_path / "data", ("unlisted", None, None, None))
    assert run_and_score(tmp_path, classes=["zebra", "horse", "yak", "ant"]) == [["natural", 0, 40, 100]]
    with pytest.raises(StudyError, match="has the class 'horse', but the list has 'Horses'"):
        run_and_score(tmp_path, classes=["zebra", "Horses", "yak", "ant"])


@pytest.mark.parametrize(
    ("relative_paths", "message"),
    [
        (["weather/fog/5", "fog/5"], "fog is there twice: as .*data/fog and as .*weather/fog"),
        (["train", "test"], "seem to be splits"),
        (["sketch", "photo/train", "photo/test"], "not clear what .*data/photo is"),
        (["sketch", "average"], "cannot be named 'average'"),
    ],
)
def test_ambiguous_layout_is_rejected_with_its_path(tmp_path, relative_paths, message):
    for relative_path in relative_paths:
        write_class_directories(tmp_path / "data" / relative_path, count=4)
    with pytest.raises(StudyError, match=message):
        run_and_score(tmp_path)


@pytest.mark.parametrize("link_path", ["snow", "fog/4", "fog/5/e", "fog/5/a/gone.png"])
def test_broken_symlink_is_rejected(tmp_path, link_path):
    write_class_directories(tmp_path / "data/fog/5")
    (tmp_path / "data" / link_path).symlink_to(tmp_path / "unmounted")
    with pytest.raises(StudyError, match=f"data/{link_path} is a link to .*unmounted"):
        run_and_score(tmp_path)


def test_clean_images_run_once_and_are_excluded_from_average(tmp_path):
    clean_directory = write_class_directories(tmp_path / "clean")
    build_dataset(*open_clean_images(str(clean_directory), train=False), tmp_path / "data", corruptions=["fog"])
    assert [trial.corruptions for trial in plan_study(write_source_study(tmp_path), {}).trials] == [("fog",)]

    study_path = write_source_study(
        tmp_path, corruption=["clean", "all"], protocol="standard", severity=[1, 5], clean_data="data"
    )
    results = run_study(study_path, tmp_path / "out", local=True)
    clean_rows = results.trials.query("corruption == 'clean'")
    assert clean_rows[["severity", "clean_accuracy"]].to_numpy().tolist() == [[0, 100]]
    for table in results.tables().values():
        assert table["clean"].item() == 100 > table["fog"].item() == table["average"].item()


def test_image_size_gives_arrays_and_files_equal_pixels(tmp_path):
    write_images_and_labels(tmp_path / "data", "images.npy", "labels.npy")
    image_directory = write_class_directories(tmp_path / "files")
    study_path = write_source_study(tmp_path, model="model.py:group", image_size=20)
    array_data_id = run_trial(study_path, dataset=tmp_path / "data")["data_id"][0]
    file_data_id = run_trial(study_path, dataset=image_directory)["data_id"][0]
    assert array_data_id == file_data_id != run_trial(study_path, image_size=None)["data_id"][0]


@pytest.mark.parametrize("outputs", [None, "all", "present"])
def test_directory_and_generated_copy_have_equal_predictions(tmp_path, outputs):
    directory = write_class_directories(tmp_path / "photos", (None, "b", None, "d"))
    classes = ("a", "b", "c", "d")
    build_dataset(*open_clean_images(str(directory), train=False, classes=classes), tmp_path / "data", corruptions=[])
    study_path = write_source_study(tmp_path, model="model.py:group", classes=list(classes), outputs=outputs)
    copy_row = run_trial(study_path).iloc[0]
    original_row = run_trial(study_path, dataset=directory).iloc[0]
    assert copy_row["predictions_hash"] == original_row["predictions_hash"]
    assert (
        ('"outputs": 2' in copy_row["stream"]) == ('"outputs": 2' in original_row["stream"]) == (outputs == "present")
    )


@pytest.mark.slow
def test_only_complete_imagenet_subset_restricts_outputs_by_default(tmp_path):
    wordnet_ids = files("timm").joinpath("data/_info/imagenet_r_synsets.txt").read_text().split()
    class_directory = write_class_directories(tmp_path / "one", count=4) / "a"
    for wordnet_id in wordnet_ids:
        shutil.copytree(class_directory, tmp_path / "data" / wordnet_id)
    study_path = write_source_study(tmp_path, model={"name": "model.py:ten"})
    model_path = tmp_path / "model.py"
    model_path.write_text(model_path.read_text().replace("8), 10)", "8), 1000)"))

    def prepare_outputs(**overrides):
        return TrialPreparer().prepare(plan_study(study_path, overrides).trials[0]).inputs.scored_outputs

    assert [get_imagenet_wordnet_ids()[label] for label in prepare_outputs()] == sorted(wordnet_ids)
    assert prepare_outputs(outputs="all") is None
    shutil.rmtree(tmp_path / "data" / wordnet_ids[0])
    assert prepare_outputs() is None
