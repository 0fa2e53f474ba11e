"""Models from timm, torchvision, MEMO, Hugging Face and open_clip give the logits of their libraries."""

import hashlib
import json
import os
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
import torchvision
from input_files import create_pixels, write_study
from PIL import Image
from servers import serve_http
from source_models import compute_study_logits, prepare_first_trial
from torch import nn

from paretotta.orchestrator import run_trial
from paretotta.orchestrator.errors import StudyError
from paretotta.orchestrator.models import memo_resnet
from paretotta.orchestrator.models.loading import load_model
from paretotta.orchestrator.models.wrappers import convert_to_float_batch
from paretotta.orchestrator.planning import plan_study
from paretotta.orchestrator.study.models import ModelEntry

pytestmark = pytest.mark.usefixtures("no_mirror")


def measure_normalized_input(source_model, pixel_value):
    """Return the mean of each channel that the wrapped network receives for a uniform image of `pixel_value`."""
    network_inputs = []
    wrapper = source_model.serialized.deserialize()
    wrapper.model.register_forward_pre_hook(lambda module, inputs: network_inputs.append(inputs[0]))
    wrapper(torch.full((1, 3, source_model.photo_size, source_model.photo_size), pixel_value))
    return network_inputs[0].mean((0, 2, 3)).tolist()


def write_photos(directory, class_names):
    """Write one random image for each class, each of a different size, and return the images."""
    for index, name in enumerate(class_names):
        (directory / name).mkdir(parents=True)
        noise = np.random.default_rng(index).integers(0, 256, (50 + 9 * index, 70, 3), dtype=np.uint8)
        Image.fromarray(noise).save(directory / name / "a.png")
    return [Image.open(path) for path in sorted(directory.glob("*/a.png"))]


def test_timm_normalization_is_applied_once(monkeypatch):
    create_model = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained: create_model(name, depth=1))
    source_model = load_model(ModelEntry(name="timm:vit_tiny_patch16_224"), 0)
    assert measure_normalized_input(source_model, 0.5) == [0, 0, 0]


def test_torchvision_loads_v1_weights_from_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    cache_directory = tmp_path / "hub/checkpoints"
    cache_directory.mkdir(parents=True)
    trained = torchvision.models.mobilenet_v2()
    file_name = torchvision.models.MobileNet_V2_Weights.IMAGENET1K_V1.url.rsplit("/")[-1]
    torch.save(trained.state_dict(), cache_directory / file_name)
    source_model = load_model(ModelEntry(name="torchvision:mobilenet_v2"), 0)
    assert torch.equal(source_model.serialized.deserialize().model.classifier[1].weight, trained.classifier[1].weight)
    assert measure_normalized_input(source_model, 0.485)[0] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("hub", ["timm", "torchvision"])
def test_hub_architecture_loads_user_weights(tmp_path, hub):
    trained = torchvision.models.resnet18(num_classes=4).eval()
    torch.save(trained.state_dict(), tmp_path / "best.pth")
    study_path = write_study(tmp_path, model={"name": f"{hub}:resnet18", "num_classes": 4, "weights": "best.pth"})
    normalize = torchvision.transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    expected = trained(normalize(convert_to_float_batch(create_pixels(seed=4)[0], torch.device("cpu"))))
    torch.testing.assert_close(compute_study_logits(study_path), expected)


@pytest.mark.skipif("PARETOTTA_TEST_IMAGENET" not in os.environ, reason="needs ImageNet images; see CONTRIBUTING.md")
def test_resnet18_accuracy_on_imagenet_sample(tmp_path):
    (tmp_path / "fog").mkdir()
    (tmp_path / "fog/5").symlink_to(os.environ["PARETOTTA_TEST_IMAGENET"])
    row = run_trial({"dataset": tmp_path, "model": "timm:resnet18.a1_in1k", "method": "source"}).iloc[0]
    assert (row["samples"], row["accuracy"]) == (250, 82)


def test_memo_checkpoint_is_downloaded_once_and_verified(tmp_path, monkeypatch):
    trained = memo_resnet.ResNet26()
    torch.save({"net": trained.state_dict(), "err_cls": np.float64(0.09)}, tmp_path / "ckpt.pth")
    content = (tmp_path / "ckpt.pth").read_bytes()
    monkeypatch.setenv("PARETOTTA_DATA", str(tmp_path))
    with serve_http(lambda request: (200, content, len(content))) as url:
        archive = replace(memo_resnet.CHECKPOINT, url=url, size=len(content), md5=hashlib.md5(content).hexdigest())
        monkeypatch.setattr(memo_resnet, "CHECKPOINT", archive)
        load_model(ModelEntry(name="memo:resnet26_gn"))
    entry = plan_study({"dataset": "digits-c", "model": "resnet26_gn", "method": "source"}, {}).trials[0].setting.model
    images = torch.rand(2, 3, 32, 32)
    torch.testing.assert_close(load_model(entry).serialized.deserialize()(images), trained(2 * images - 1))
    (tmp_path / "models/resnet26_gn.pth").write_bytes(content[:-1])
    with pytest.raises(StudyError, match="not the published checkpoint"):
        load_model(entry)


@pytest.mark.parametrize(("architecture", "gradient_path"), [("ViT", "one-pass"), ("ResNet", "general")])
def test_hugging_face_logits_match_transformers(tmp_path, architecture, gradient_path):
    import transformers

    id_to_label = dict(enumerate(["dog", "ant", "cat"]))
    if architecture == "ViT":
        sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
        config = transformers.ViTConfig(image_size=32, id2label=id_to_label, **sizes)
        processor = transformers.ViTImageProcessor(size={"height": 32, "width": 32})
    else:
        config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], id2label=id_to_label)
        processor = transformers.ConvNextImageProcessor(size={"shortest_edge": 32}, image_mean=[0.1, 0.2, 0.3])
    model = transformers.AutoModelForImageClassification.from_config(config).eval()
    model.save_pretrained(tmp_path / "saved")
    processor.save_pretrained(tmp_path / "saved")
    images = write_photos(tmp_path / "data", ["ant", "cat", "dog"])
    study_path = write_study(tmp_path, model="hf:saved", corruption="all", method="sar+paretosam", entropy_margin=9)
    torch.testing.assert_close(compute_study_logits(study_path), model(**processor(images, return_tensors="pt")).logits)
    assert prepare_first_trial(study_path).inputs.class_names == ("dog", "ant", "cat")
    assert run_trial(study_path)["gradient_path"][0] == gradient_path

    model.base_model.save_pretrained(tmp_path / "saved")
    with pytest.raises(StudyError, match="no weights for classifier"):
        run_trial(study_path)


def test_clip_logits_match_open_clip_and_image_encoder_adapts(tmp_path, monkeypatch):
    import open_clip

    vision_config = {"image_size": 32, "layers": 1, "width": 16, "head_width": 8, "patch_size": 16}
    config = {"embed_dim": 8, "vision_cfg": vision_config, "text_cfg": {"width": 8, "heads": 2, "layers": 1}}
    (tmp_path / "tiny.json").write_text(json.dumps(config))
    open_clip.add_model_config(tmp_path / "tiny.json")
    model, _, preprocess = open_clip.create_model_and_transforms("tiny", force_quick_gelu=True)
    torch.save(model.state_dict(), tmp_path / "tiny.pt")
    # The local file replaces the download.
    monkeypatch.setitem(open_clip.pretrained._PRETRAINED, "tiny", {"local": {"url": "x", "quick_gelu": True}})
    monkeypatch.setattr(open_clip.factory, "download_pretrained", lambda *_, **__: str(tmp_path / "tiny.pt"))
    images = write_photos(tmp_path / "data", ["ant", "polar_bear"])
    templates = ["a sketch of a {}.", "{}"]
    study_path = write_study(tmp_path, model={"name": "clip:tiny/local", "template": templates}, corruption="all")

    head = open_clip.build_zero_shot_classifier(model.eval(), open_clip.tokenize, ["ant", "polar bear"], templates)
    features = model.encode_image(torch.stack(list(map(preprocess, images))), normalize=True)
    expected = model.logit_scale.exp() * features @ head
    torch.testing.assert_close(compute_study_logits(study_path), expected, atol=1e-4, rtol=1e-4)

    row = run_trial(study_path, method="tent+pareto").iloc[0]
    norm_layers = [layer for layer in model.visual.modules() if isinstance(layer, nn.LayerNorm)]
    assert (row["gradient_path"], row["adapted_tensors"]) == ("one-pass", 2 * len(norm_layers))
