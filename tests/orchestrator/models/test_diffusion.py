"""The converted diffusion model and DDA's sampling loop match outputs recorded from the authors' code."""

import json

import guided_diffusion
import numpy as np
import pytest
import torch
from input_files import write_study
from trace_networks import DATA_DIRECTORY, create_network

from paretotta.methods import adapt
from paretotta.orchestrator import run_trial
from paretotta.orchestrator.models.diffusion import convert_guided_diffusion, load_diffusion_model


def load_reference(name):
    return np.load(DATA_DIRECTORY / "dda.npz")[name]


@pytest.fixture(scope="module")
def unet():
    state_dict = guided_diffusion.create_weights(json.loads(load_reference("shapes").item()))
    return convert_guided_diffusion(state_dict, image_size=16, head_channels=16)


def test_converted_unet_matches_reference(unet):
    with torch.no_grad():
        actual = unet(2 * guided_diffusion.create_images() - 1, 37).sample
    np.testing.assert_allclose(actual, load_reference("unet"), atol=1e-4)


def test_dda_restoration_matches_reference(unet):
    adapter = adapt(create_network("gn").float(), "dda", diffusion=unet, diffusion_steps=5)
    torch.manual_seed(0)
    expected = ((load_reference("restored") + 1) / 2).clip(0, 1)
    np.testing.assert_allclose(adapter.restore_images(guided_diffusion.create_images()), expected, atol=1e-3)


def test_dda_calls_unet_with_single_images(unet):
    adapter = adapt(create_network("gn").float(), "dda", diffusion=unet, diffusion_steps=2)
    batch_sizes = []
    adapter.unet.register_forward_pre_hook(lambda module, inputs: batch_sizes.append(len(inputs[0])))
    adapter(guided_diffusion.create_images())
    assert batch_sizes == [1] * 8


def test_dda_averages_original_and_restored_predictions(unet):
    model = create_network("gn").float()
    images = guided_diffusion.create_images()
    adapter = adapt(model, "dda", diffusion=unet, diffusion_steps=2)
    adapter.reseed()
    expected = (model(images).softmax(1) + model(adapter.restore_images(images)).softmax(1)) / 2
    torch.testing.assert_close(adapter(images).exp(), expected, atol=1e-4, rtol=0)


def test_study_accepts_diffusers_directory(tmp_path):
    from diffusers import DDPMScheduler, UNet2DModel

    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"], "block_out_channels": [32]}
    UNet2DModel(8, layers_per_block=1, **blocks).save_pretrained(tmp_path / "ddpm/unet")
    DDPMScheduler(beta_schedule="squaredcos_cap_v2").save_pretrained(tmp_path / "ddpm/scheduler")
    assert load_diffusion_model(tmp_path / "ddpm").betas[-1] > 0.9
    row = run_trial(write_study(tmp_path, method="dda", diffusion="ddpm", diffusion_steps=2, samples=6)).iloc[0]
    assert (row["samples"], row["diverged"]) == (6, False)
