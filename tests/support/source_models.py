"""A small network, checkpoint contents and logit computation for the tests of model loading."""

import os

import numpy as np
import torch

from paretotta.orchestrator.models.wrappers import convert_to_float_batch
from paretotta.orchestrator.planning import plan_study
from paretotta.orchestrator.preparation.preparer import TrialPreparer

NETWORK_SOURCE = """
from torch import nn
def net(num_classes=10, channels=3, bias=False):
    layers = nn.Conv2d(channels, 4, 3, bias=bias), nn.BatchNorm2d(4), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(4, num_classes))
"""


class MkdirPayload:
    """An object whose unpickling creates the directory `path`, which shows that a checkpoint's code was executed."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def build_network(**arguments):
    """Build the network of `NETWORK_SOURCE` with random weights, in evaluation mode."""
    namespace = {}
    exec(NETWORK_SOURCE, namespace)
    return namespace["net"](**arguments).eval()


def add_key_prefix(prefix, state_dict):
    return {prefix + key: value for key, value in state_dict.items()}


def prepare_first_trial(study_path, preparer=None):
    return (preparer or TrialPreparer()).prepare(plan_study(study_path, {}).trials[0])


def compute_study_logits(study_path):
    """Compute the logits of the first trial's prepared model on its prepared images."""
    preparer = TrialPreparer()
    inputs = prepare_first_trial(study_path, preparer).inputs
    images = preparer.get_unverified_images(next(iter(inputs.image_keys.values())))
    batch = convert_to_float_batch(images.read(np.arange(len(images.labels))), torch.device("cpu"))
    model = preparer.get_model(inputs.model_key).deserialize()
    with torch.no_grad():
        return inputs.output_format.extract_logits(model(batch))
