"""The commands `list` and `schema`, which describe the valid contents of a study."""

import json
from collections.abc import Mapping

from paretotta.datasets.catalog import BENCHMARKS, DIGITS_DATASET, HELD_OUT_CORRUPTIONS, TEST_CORRUPTIONS
from paretotta.datasets.protocols import CLASS_ORDERS, CORRUPTION_ORDERS, NAMED_PROTOCOLS
from paretotta.methods.registry.catalog import METHODS
from paretotta.methods.registry.updates import DIRECTIONS, UPDATES, join_method_name

_MODEL_DESCRIPTIONS = {
    "timm:NAME": "also torchvision:NAME, robustbench:NAME, hf:NAME and clip:NAME/WEIGHTS",
    "resnet26_gn": "MEMO's CIFAR-10 ResNet-26, a 3 MB download",
    "file.py:f": "your function; add weights, mean and std in a mapping",
}


def _describe_presets() -> dict[str, str]:
    from paretotta.orchestrator.study.loading import PRESETS, load_study

    descriptions = {}
    for name, path in PRESETS.items():
        study = load_study(path)
        datasets = dict.fromkeys(dataset for case in study.resolve_cases() for dataset in case.dataset)
        descriptions[name] = f"{study.name} ({', '.join(datasets)})"
    return descriptions


def _describe_updates() -> dict[str, str]:
    descriptions = {}
    for name, directions in UPDATES.items():
        if "perturb" in directions:
            description = f"perturb along {directions['perturb']}, then descend along {directions['descend']}"
        else:
            description = DIRECTIONS[directions["descend"]]
        descriptions[join_method_name("", name)] = description
    return descriptions


def _describe_datasets() -> dict[str, str]:
    descriptions = {}
    for name, benchmark in BENCHMARKS.items():
        gigabytes = sum(archive.size for archive in benchmark.archives) / 1e9
        descriptions[name] = f"`paretotta data fetch {name}`, up to {gigabytes:.1f} GB"
    descriptions[DIGITS_DATASET] = "generated on first use"
    descriptions["DIRECTORY"] = "arrays, or subdirectories of corruptions, domains or classes"
    return descriptions


def _format_section(title: str, descriptions: Mapping[str, str]) -> str:
    lines = [f"  {name:15} {description}" for name, description in descriptions.items()]
    return "\n".join([title, *lines])


def list_names() -> None:
    """Show the presets, methods, datasets and protocols.

    Example: paretotta list
    """
    objective_names = ", ".join(name for name, method in METHODS.items() if method.is_objective)
    sections = {
        "Presets": _describe_presets(),
        "Methods": {name: method.help for name, method in METHODS.items()},
        f"Updates, for {objective_names}": _describe_updates(),
        "Datasets": _describe_datasets(),
        "Models": _MODEL_DESCRIPTIONS,
        "Protocols": {name: f"{spec.corruption_order}+{spec.class_order}" for name, spec in NAMED_PROTOCOLS.items()},
        "Orders of corruptions, before the +": CORRUPTION_ORDERS,
        "Orders of classes, after it": CLASS_ORDERS,
        "Corruptions": {"all": ", ".join(TEST_CORRUPTIONS), "held-out": ", ".join(HELD_OUT_CORRUPTIONS)},
    }
    print("\n\n".join(_format_section(title, descriptions) for title, descriptions in sections.items()))


def schema() -> None:
    """Print the JSON schema of study files, for an editor.

    Example: paretotta schema > study.schema.json
    """
    from paretotta.orchestrator.study.schema import Study

    print(json.dumps(Study.model_json_schema(), indent=1, ensure_ascii=False))
