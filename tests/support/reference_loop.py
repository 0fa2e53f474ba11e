"""Test-time adaptation as an ordinary PyTorch loop. It shares no code with paretotta, and modifies its model."""

import math
from itertools import combinations

import numpy as np
import torch
from torch import nn

NORM_TYPES = (nn.BatchNorm2d, nn.GroupNorm, nn.LayerNorm, nn.RMSNorm, nn.InstanceNorm2d)
RHO = 0.05
# The `ReferenceLoop` arguments that correspond to each suffix of a method name.
DIRECTIONS_BY_UPDATE = {
    "": {"descend": "mean", "perturb": "none"},
    "+sam": {"descend": "mean", "perturb": "mean"},
    "+pareto": {"descend": "pareto", "perturb": "none"},
    "+paretosam": {"descend": "pareto", "perturb": "pareto"},
}


def compute_entropy(logits):
    return -(logits.softmax(1) * logits.log_softmax(1)).sum(1)


def find_min_norm_point(rows):
    """Solve Eq. 7 by enumerating the faces of the convex hull that contain their affine hull's minimum-norm point."""
    rows = rows.double()
    candidates = []
    for size in range(1, len(rows) + 1):
        for face in map(list, combinations(range(len(rows)), size)):
            edges = rows[face[1:]] - rows[face[0]]
            coefficients = torch.linalg.lstsq(edges.T, -rows[face[0]][:, None], driver="gelsd").solution[:, 0]
            if (coefficients >= 0).all() and coefficients.sum() <= 1:
                candidates.append(rows[face[0]] + coefficients @ edges)
    return min(candidates, key=torch.linalg.norm)


def get_norm_parameters(model):
    layers = [layer for layer in model.modules() if isinstance(layer, NORM_TYPES)]
    return [parameter for layer in layers for parameter in layer.parameters(recurse=False)]


class ReferenceLoop:
    """A callable like an adapter. `group_sizes` records the sizes of the groups in each phase."""

    def __init__(
        self,
        model,
        *,
        lr,
        descend="mean",
        perturb="none",
        ng=4,
        margin=math.inf,
        steps=1,
        score="before",
        optimizer="sgd",
        weight_decay=0,
        compute_losses=compute_entropy,
        compute_batch_loss=None,
        select_parameters=get_norm_parameters,
    ):
        self.model = model
        self.descend = descend
        self.perturb = perturb
        self.ng = ng
        self.margin = margin
        self.steps = steps
        self.score = score
        self.compute_losses = compute_losses
        self.compute_batch_loss = compute_batch_loss
        self.batch_index = 0
        self.group_sizes = []
        model.eval()
        for layer in model.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.train()
        self.parameters = select_parameters(model)
        for parameter in model.parameters():
            parameter.requires_grad_(any(parameter is selected for selected in self.parameters))
        if optimizer == "adam":
            self.optimizer = torch.optim.Adam(self.parameters, lr=lr, weight_decay=weight_decay)
        else:
            self.optimizer = torch.optim.SGD(self.parameters, lr=lr, momentum=0.9, weight_decay=weight_decay)

    def __call__(self, images):
        step_logits = [self._take_step(images, step_index) for step_index in range(self.steps)]
        self.batch_index += 1
        return step_logits[0] if self.score == "before" else self.model(images.clone()).detach()

    def _take_step(self, images, step_index):
        logits = self.model(images.clone())
        # The docs specify this partition: the kept samples are shuffled and assigned to the groups round-robin.
        rng = np.random.default_rng([0, self.batch_index, 2, step_index])
        sample_indices = rng.permutation(np.flatnonzero(self._compute_mask(logits)))
        groups = [sample_indices[start :: self.ng] for start in range(min(self.ng, len(sample_indices)))]
        if self.perturb == "none":
            descent = self._compute_direction(self.descend, logits, groups)
        else:
            ascent = self._compute_direction(self.perturb, logits, groups)
            saved_values = [parameter.data.clone() for parameter in self.parameters]
            for parameter, epsilon in self._unflatten_vector(RHO * ascent / (ascent.norm() + 1e-12)):
                parameter.data += epsilon
            perturbed_logits = self.model(images.clone())
            keep = self._compute_mask(perturbed_logits)
            remaining_groups = [group[keep[group]] for group in groups if keep[group].any()]
            descent = self._compute_direction(self.descend, perturbed_logits, remaining_groups)
            for parameter, value in zip(self.parameters, saved_values, strict=True):
                parameter.data.copy_(value)
        for parameter, gradient in self._unflatten_vector(descent):
            parameter.grad = gradient.clone()
        self.optimizer.step()
        return logits.detach()

    def _compute_mask(self, logits):
        return self.compute_losses(logits).detach().numpy() < self.margin

    def _compute_direction(self, name, logits, groups):
        losses = self.compute_losses(logits)
        self.group_sizes.append([len(group) for group in groups])
        if name == "mean":
            direction = self._compute_gradient(losses[np.concatenate(groups)].mean())
        else:
            rows = torch.stack([self._compute_gradient(losses[group].mean()) for group in groups])
            direction = find_min_norm_point(rows).to(logits)
        if self.compute_batch_loss is None:
            return direction
        return direction + self._compute_gradient(self.compute_batch_loss(logits))

    def _compute_gradient(self, loss):
        self.optimizer.zero_grad()
        loss.backward(retain_graph=True)
        self._reached_parameters = [parameter for parameter in self.parameters if parameter.grad is not None]
        return torch.cat([parameter.grad.flatten() for parameter in self._reached_parameters])

    def _unflatten_vector(self, vector):
        parameters = self._reached_parameters
        chunks = vector.split([parameter.numel() for parameter in parameters])
        return [(parameter, chunk.view_as(parameter)) for parameter, chunk in zip(parameters, chunks, strict=True)]


def assert_same_logits(adapter, reference, batches):
    """Assert that `adapter` and `reference` return the same float64 logits on `batches`."""
    actual = torch.stack([adapter(images) for images in batches])
    expected = torch.stack([reference(images) for images in batches])
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-9)
