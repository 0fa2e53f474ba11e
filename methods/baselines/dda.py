"""DDA (Gao et al., 2023), which moves each image towards the source domain and does not change the classifier."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.transforms.functional import center_crop

from paretotta.methods.adapter import BuiltInAdapter
from paretotta.methods.model.cloning import clone_model
from paretotta.methods.registry.options import option

RESPACED_STEP_COUNT = 100
# The low-pass filter downsamples by this factor and upsamples again.
LOW_PASS_FACTOR = 4
# The guidance is normalized over a whole batch, so its strength depends on this batch size, which is the authors'.
GUIDANCE_BATCH_SIZE = 4


class _Guidance(NamedTuple):
    unet_output: Tensor
    residual: Tensor  # The low-pass residual r.
    gradient: Tensor  # The gradient of ‖r‖²/2.


def _create_resampling_matrix(input_size: int, output_size: int) -> Tensor:
    """Create the matrix of shape (output_size, input_size) for antialiased cubic interpolation with zero padding."""
    kernel_scale = max(1, input_size / output_size)
    margin = int(2 * kernel_scale) + 1
    centers = (torch.arange(output_size, dtype=torch.float64) + 0.5) * input_size / output_size - 0.5
    x = ((centers[:, None] - torch.arange(-margin, input_size + margin)) / kernel_scale).abs()
    taps = torch.where(x <= 1, (1.5 * x - 2.5) * x**2 + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2) * (x < 2)
    return (taps / taps.sum(1, keepdim=True))[:, margin:-margin]


def _create_low_pass_matrix(size: int) -> Tensor:
    reduced_size = size // LOW_PASS_FACTOR
    return _create_resampling_matrix(reduced_size, size) @ _create_resampling_matrix(size, reduced_size)


class Dda(BuiltInAdapter):
    """Restores the image with a diffusion model.

    The UNet predicts noise. Its schedule is its `betas` attribute, or else 1,000 linear steps from 1e-4 to 0.02.
    """

    version = 2
    cost = 10_000
    needs = ("diffusion",)
    needs_whole_gpu = True
    keeps_source_model = True
    # This is 50 forward and backward passes through OpenAI's UNet, as counted by torch's `FlopCounterMode`.
    teraflops = 225
    updates_parameters = False
    guidance_scale: float = option(float, 6.0, "Strength of DDA's low-pass guidance.", low=0)
    diffusion_steps: int = option(
        int, 50, "DDA starts denoising at this step, out of 100 respaced steps.", low=1, high=99
    )
    constants = BuiltInAdapter.constants | {"unet", "scheduler", "timesteps"}

    def setup(self) -> None:
        from diffusers import DDPMScheduler

        original_unet = self.options["diffusion"]
        # The UNet's weights take gigabytes and are only read, so the copy shares their memory.
        shared_weights = {
            id(weight): nn.Parameter(weight.detach(), requires_grad=False) for weight in original_unet.parameters()
        }
        self.unet: nn.Module = clone_model(original_unet, shared_weights).eval()
        config = original_unet.config
        betas = torch.as_tensor(getattr(self.unet, "betas", np.linspace(1e-4, 0.02, 1000))).cpu().numpy()
        self.unet_image_size = int(np.ravel(config.sample_size)[0])
        self.timesteps = np.linspace(0, len(betas) - 1, RESPACED_STEP_COUNT).round().astype(int)
        alphas_cumprod = np.cumprod(1 - betas)[self.timesteps]
        self.scheduler = DDPMScheduler(
            RESPACED_STEP_COUNT,
            trained_betas=1 - alphas_cumprod / np.r_[1, alphas_cumprod[:-1]],
            variance_type="learned_range" if config.out_channels == 2 * config.in_channels else "fixed_small",
        )

    def step(self, images: Tensor) -> Tensor:
        restored_images = torch.cat([self.restore_images(chunk) for chunk in images.split(GUIDANCE_BATCH_SIZE)])
        size = list(images.shape[2:])
        # On ImageNet the authors resize both images to 256 and crop 224, although ImageNet-C is already cropped.
        enlarged_size = [round(length / 0.875) for length in size] if min(size) >= 128 else size
        views = [
            center_crop(F.interpolate(batch, enlarged_size, mode="bilinear", antialias=True), size)
            for batch in (images, restored_images)
        ]
        with torch.no_grad():
            probabilities = self._eager_runner.run_with_fallback(
                lambda: [self.forward(view).softmax(1) for view in views]
            )
        return torch.stack(probabilities).mean(0).clamp_min(1e-30).log()

    def restore_images(self, images: Tensor) -> Tensor:
        """Add noise to `images` in [0, 1], and denoise them with low-pass guidance. The result has the UNet's size."""
        size = self.unet_image_size
        resized = F.interpolate(images, (size, size), mode="bicubic", antialias=True).clamp(0, 1)
        reference = (2 * resized - 1).to(next(self.unet.parameters())).contiguous()
        low_pass = _create_low_pass_matrix(size).to(reference.dtype).to(reference.device)
        # The noise is drawn on the CPU, so that it is the same on every device.
        noise = torch.randn(reference.shape, dtype=reference.dtype).to(reference.device)
        x = self.scheduler.add_noise(reference, noise, torch.tensor([self.diffusion_steps]))
        for step_index in reversed(range(self.diffusion_steps)):
            guidances = [
                self._compute_guidance(noisy_image, reference_image, low_pass, step_index)
                for noisy_image, reference_image in zip(x.split(1), reference.split(1), strict=True)
            ]
            unet_outputs = torch.cat([guidance.unet_output for guidance in guidances])
            residuals = torch.cat([guidance.residual for guidance in guidances])
            gradients = torch.cat([guidance.gradient for guidance in guidances])
            denoised = self.scheduler.step(unet_outputs, step_index, x, generator=torch.default_generator)
            # The gradient of the distance ‖r‖ over all images is that of ‖r‖²/2, divided by ‖r‖.
            x = denoised.prev_sample - self.guidance_scale * gradients / residuals.norm().clamp_min(1e-30)
        restored_images: Tensor = ((x.detach() + 1) / 2).clamp(0, 1).to(images)
        return restored_images

    def _compute_guidance(self, x: Tensor, reference: Tensor, low_pass: Tensor, step_index: int) -> _Guidance:
        """Compute the guidance for one image, because a backward pass through the UNet takes gigabytes for each."""
        x = x.detach().requires_grad_()
        unet_output = self.unet(x, int(self.timesteps[step_index])).sample
        # Only the estimate of the clean image is used, so the scheduler draws its noise from a temporary generator.
        estimate = self.scheduler.step(unet_output, step_index, x, generator=torch.Generator()).pred_original_sample
        residual = low_pass @ (reference - estimate) @ low_pass.T
        (gradient,) = torch.autograd.grad(residual.square().sum() / 2, x)
        self._model_runner.counter.add_forward_passes()
        self._model_runner.counter.add_backward_passes()
        return _Guidance(unet_output=unet_output.detach(), residual=residual.detach(), gradient=gradient)
