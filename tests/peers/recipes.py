"""Recipes that run each method's published code on a small network.

Each `create_*_step` function takes the directory of the checkouts, the model and the learning rate. It returns a
function that adapts on one batch of images and returns the logits.
"""

import math
import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from types import SimpleNamespace
from unittest.mock import MagicMock

import torch
from import_stubs import add_repository, mock_module, patch_random_affine
from torch import nn
from torch.nn import functional as F
from torchvision import transforms
from trace_networks import BATCHES

CLASS_COUNT = 10
BATCH_SIZE = 16
IMAGE_SIZE = (8, 8)
ENTROPY_MARGIN = 0.4 * math.log(CLASS_COUNT)
DIVERSITY_MARGIN = 0.4


def configure_norm_parameters(model, use_batch_statistics=True):
    """Freeze all parameters except those of the normalization layers, and return the trainable ones."""
    model.requires_grad_(False)
    for layer in model:
        if isinstance(layer, nn.BatchNorm2d | nn.GroupNorm):
            layer.requires_grad_(True)
        if isinstance(layer, nn.BatchNorm2d) and use_batch_statistics:
            layer.track_running_stats = False
            layer.running_mean = None
            layer.running_var = None
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def create_sgd(model, lr):
    return torch.optim.SGD(configure_norm_parameters(model), lr, momentum=0.9)


def create_tent_step(directory, model, lr):
    add_repository(directory / "tent")
    return import_module("tent").Tent(model, create_sgd(model, lr))


def create_sar_step(directory, model, lr):
    add_repository(directory / "SAR")
    optimizer = import_module("sam").SAM(configure_norm_parameters(model), torch.optim.SGD, lr=lr, momentum=0.9)
    return import_module("sar").SAR(model, optimizer, margin_e0=ENTROPY_MARGIN)


def compute_fishers(model, batches):
    """Compute EATA's `[Fisher information, source value]` of each trainable parameter, as its main script does."""
    parameters = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    gradients = defaultdict(list)
    for batch in batches:
        logits = model(batch)
        loss = F.cross_entropy(logits, logits.argmax(1))
        for name, gradient in zip(parameters, torch.autograd.grad(loss, list(parameters.values())), strict=True):
            gradients[name].append(gradient)
    return {
        name: [torch.stack(gradients[name]).square().mean(0), parameter.detach().clone()]
        for name, parameter in parameters.items()
    }


def create_eata_step(directory, model, lr):
    add_repository(directory / "EATA")
    optimizer = create_sgd(model, lr)
    fishers = compute_fishers(model, BATCHES[:3].flip(-1))
    return import_module("eata").EATA(model, optimizer, fishers, 50, e_margin=ENTROPY_MARGIN, d_margin=DIVERSITY_MARGIN)


def create_rdumb_step(directory, model, lr):
    add_repository(directory / "CCC", "models")
    registry = import_module("models.registery")
    vars(sys.modules["models"]).update(AdaptiveModel=registry.AdaptiveModel, register=registry.register)
    functional = import_module("models.functional")
    functional.collect_params = lambda network: (configure_norm_parameters(network), None)
    functional.configure_model = lambda network: network
    method = import_module("models.rdumb").RDumb(model)
    method.e_margin = ENTROPY_MARGIN
    method.d_margin = DIVERSITY_MARGIN
    method.optimizer.param_groups[0]["lr"] = lr
    method.optimizer_state["param_groups"][0]["lr"] = lr

    def run_step(images):
        # This shortens the reset period from 1,000 steps to 4.
        method.total_steps %= 4
        return method(images)

    return run_step


def create_deyo_step(directory, model, lr):
    add_repository(directory / "DeYO", "methods")
    config = SimpleNamespace(
        wandb_log=False,
        aug_type="patch",
        patch_len=4,
        plpd_threshold=0.05,
        filter_ent=1,
        filter_plpd=1,
        reweight_ent=1,
        reweight_plpd=1,
    )
    method = import_module("methods.deyo").DeYO(
        model, config, create_sgd(model, lr), deyo_margin=0.5 * math.log(CLASS_COUNT), margin_e0=ENTROPY_MARGIN
    )
    return lambda images: method(images, 0)[0]


def create_cotta_step(directory, model, lr, *, confidence_threshold):
    add_repository(directory / "cotta/cifar")
    patch_random_affine()
    module = import_module("cotta")
    # CoTTA uses batch statistics, but trains every parameter.
    configure_norm_parameters(model)
    optimizer = torch.optim.Adam(model.requires_grad_(True).parameters(), lr)
    method = module.CoTTA(model, optimizer, mt_alpha=0.999, rst_m=0.01, ap=confidence_threshold)
    augmentation = method.transform
    augmentation.transforms[2].padding = 4
    augmentation.transforms[5].size = IMAGE_SIZE

    def run_step(images):
        # The published code also augments confident batches and discards the result. Those random draws are skipped.
        is_confident = method.model_anchor(images).softmax(1).amax(1).mean() >= method.ap
        method.transform = (lambda batch: batch) if is_confident else augmentation
        return method(images)

    return run_step


def create_harness_step(directory, model, lr, *, module_name, class_name):
    """Create the step of `methods.<module_name>.<class_name>` in mariodoebler/test-time-adaptation."""
    add_repository(directory / "test-time-adaptation/classification", "methods", "datasets", "utils")
    mock_module("open_clip")
    model_module = mock_module("models.model")
    model_module.ResNetDomainNet126 = type("ResNetDomainNet126", (), {})
    model_module.split_up_model = lambda network, *names: (network[:-1], network[-1])
    config = import_module("conf").cfg.clone()
    config.merge_from_list(["OPTIM.METHOD", "SGD", "OPTIM.LR", lr, "TEST.BATCH_SIZE", BATCH_SIZE])
    model.model_preprocess = transforms.Compose([transforms.CenterCrop(8)])
    method_class = getattr(import_module(f"methods.{module_name}"), class_name)
    return method_class(config, model, CLASS_COUNT).double()


def create_lame_step(directory, model, lr):
    predict_probabilities = create_harness_step(directory, model, lr, module_name="lame", class_name="LAME")
    return lambda images: predict_probabilities(images).log()


def create_lame_baseline_step(directory, model, lr, *, module_name, class_name):
    """Create the step of `src.adaptation.<module_name>.<class_name>` in fiveai/LAME."""
    add_repository(directory / "LAME", "src", "src.adaptation")
    mock_module("src.adaptation.adaptive").AdaptiveMethod = object
    mock_module("src.adaptation.build").ADAPTER_REGISTRY.register = lambda: lambda adapter_class: adapter_class
    method_class = getattr(import_module(f"src.adaptation.{module_name}"), class_name)
    method = SimpleNamespace(
        optimizer=create_sgd(model, lr),
        threshold=0.7,
        num_classes=CLASS_COUNT,
        model=lambda images: {"probas": model(images).softmax(1)},
        metric_hook=SimpleNamespace(scalar_dic=defaultdict(list)),
    )

    def run_step(images):
        logits = model(images)
        method_class.run_optim_step(method, images)
        return logits

    return run_step


def create_come_step(directory, model, lr):
    add_repository(directory / "COME")
    return import_module("tent_come").Tent_COME(model, create_sgd(model, lr), None)


def create_t3a_step(directory, model, lr):
    add_repository(directory / "T3A", "domainbed")
    mock_module("domainbed.algorithms").Algorithm = type("Algorithm", (), {"__init__": lambda *args: None})
    hyperparameters = {"filter_K": 5, "cached_loader": False}
    algorithm = SimpleNamespace(featurizer=model[:-1], classifier=model[-1])
    method = import_module("domainbed.adapt_algorithms").T3A(None, CLASS_COUNT, 1, hyperparameters, algorithm)
    method.hparams = hyperparameters
    method.labels = method.labels.double()
    return partial(method.forward, adapt=True)


def create_rotta_step(directory, model, lr):
    add_repository(directory / "RoTTA", "core", "core.adapter", "core.utils")
    patch_random_affine()
    options = SimpleNamespace(MEMORY_SIZE=32, UPDATE_FREQUENCY=32, LAMBDA_T=1, LAMBDA_U=1, NU=0.001, ALPHA=0.05)
    config = MagicMock(ADAPTER=SimpleNamespace(RoTTA=options))
    config.OPTIM.STEPS = 1
    config.CORRUPTION.NUM_CLASS = CLASS_COUNT
    config.INPUT.SIZE = IMAGE_SIZE
    return import_module("core.adapter.rotta").RoTTA(config, model, partial(torch.optim.Adam, lr=lr))


def create_sotta_step(directory, model, lr):
    add_repository(directory / "SoTTA", "learner", "utils")
    mock_module("conf").args = SimpleNamespace(
        gpu_idx=0,
        temperature=1,
        update_every_x=BATCH_SIZE,
        opt={"num_class": CLASS_COUNT, "batch_size": BATCH_SIZE},
        epoch=1,
        use_learned_stats=True,
        bn_momentum=0.2,
        memory_type="HUS",
        tta_attack_type=None,
    )
    mock_module("learner.dnn").DNN = type("DNN", (), {"log_loss_results": MagicMock()})
    memory = import_module("utils.memory")
    # This makes the memory draw its evictions from torch's generator, as paretotta does.
    memory.random = SimpleNamespace(
        choice=lambda items: items[int(torch.randint(len(items), ()))],
        randrange=lambda start, stop: int(torch.randint(stop, ())),
    )
    method_class = import_module("learner.sotta").SoTTA
    method_class.net = model
    method_class.mem = memory.HUS(BATCH_SIZE, 0.6)
    method = method_class()
    parameters = configure_norm_parameters(model, use_batch_statistics=False)
    method.optimizer = import_module("utils.sam_optimizer").SAM(parameters, torch.optim.Adam, lr=lr)
    batch_logits = []
    method.evaluation_online = lambda sample_number, batch: batch_logits.append(model.eval()(torch.stack(batch[0])))
    class_labels, domain_labels = torch.zeros(2, BATCHES.shape[:2].numel())
    method.target_train_set = (BATCHES.flatten(0, 1), class_labels, domain_labels)

    def run_step(images):
        # The published code reads one sample at a time from `target_train_set`, by a number that starts at 1.
        first_number = BATCH_SIZE * len(batch_logits) + 1
        for sample_number in range(first_number, first_number + BATCH_SIZE):
            method.train_online(sample_number)
        return batch_logits[-1]

    return run_step


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """A step factory, and the normalization types of the networks on which it is recorded."""

    create_step: Callable
    norms: tuple[str, ...] = ("bn", "gn")


RECIPES = {
    "tent": Recipe(create_step=create_tent_step),
    "sar": Recipe(create_step=create_sar_step),
    "eata": Recipe(create_step=create_eata_step),
    "rdumb": Recipe(create_step=create_rdumb_step),
    "deyo": Recipe(create_step=create_deyo_step),
    "cotta-mixed": Recipe(create_step=partial(create_cotta_step, confidence_threshold=0.67)),
    "cotta-augmented": Recipe(create_step=partial(create_cotta_step, confidence_threshold=1)),
    "roid": Recipe(create_step=partial(create_harness_step, module_name="roid", class_name="ROID")),
    "cmf": Recipe(create_step=partial(create_harness_step, module_name="cmf", class_name="CMF")),
    "rpl": Recipe(create_step=partial(create_harness_step, module_name="rpl", class_name="RPL")),
    "lame": Recipe(create_step=create_lame_step),
    "alpha-bn": Recipe(
        create_step=partial(create_harness_step, module_name="norm", class_name="BNAlpha"), norms=("bn",)
    ),
    "pl": Recipe(
        create_step=partial(create_lame_baseline_step, module_name="pseudo_label", class_name="PseudoLabeller")
    ),
    "shot": Recipe(create_step=partial(create_lame_baseline_step, module_name="shot", class_name="Shot")),
    "come": Recipe(create_step=create_come_step),
    "t3a": Recipe(create_step=create_t3a_step),
    "rotta": Recipe(create_step=create_rotta_step, norms=("bn",)),
    "sotta": Recipe(create_step=create_sotta_step),
}
