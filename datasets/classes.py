"""The mapping from a dataset's class names to a model's output indices."""

import hashlib
import logging
import re
from collections.abc import Collection, Sequence
from difflib import get_close_matches
from pathlib import Path

from .errors import DataError

logger = logging.getLogger(__name__)

IMAGENET_CLASS_COUNT = 1000
# The digests of the 200 sorted WordNet ids of ImageNet-R and of ImageNet-A, whose protocols score only those classes.
_IMAGENET_R_AND_A_DIGESTS = ("354baa0a46566aa6", "ff8c384504d3ec59")
# Two class names with at least this `difflib` similarity ratio are treated as a misspelling.
_MISSPELLING_SIMILARITY = 0.85


def normalize_name(name: str) -> str:
    """Convert `name` to lowercase, and remove whitespace, hyphens and underscores."""
    return re.sub(r"[\s_-]", "", name.lower())


def read_class_file(path: Path) -> tuple[str, ...]:
    """Read class names in label order from a UTF-8 text file with one name per line.

    Raises:
        DataError: The file is unreadable or empty, or has a blank line or a duplicate name.
    """
    try:
        names = tuple(line.strip() for line in path.read_text("utf-8-sig").strip().splitlines())
    except (OSError, UnicodeDecodeError) as error:
        raise DataError(f"classes: cannot read {path} as UTF-8 text ({error}).") from None
    if not names or "" in names or len(set(names)) < len(names):
        raise DataError(
            f"classes: {path} must list each of the model's classes once, one per line, without blank lines."
        )
    return names


def are_wordnet_ids(names: Collection[str]) -> bool:
    """Return whether `names` is non-empty and every name has the form of a WordNet id, such as n01440764."""
    return bool(names) and all(re.fullmatch(r"n\d{8}", name) for name in names)


def get_imagenet_wordnet_ids() -> tuple[str, ...]:
    """Return the WordNet ids of the ImageNet-1k classes in label order."""
    from timm.data import ImageNetInfo

    return tuple(ImageNetInfo("imagenet-1k").label_names())


def is_imagenet_r_or_a(names: Collection[str]) -> bool:
    """Return whether `names` are exactly the WordNet ids of ImageNet-R or of ImageNet-A."""
    digest = hashlib.sha256(" ".join(sorted(names)).encode()).hexdigest()
    return digest[:16] in _IMAGENET_R_AND_A_DIGESTS


def infer_class_order(class_names: Collection[str], directory: Path, output_count: int | None) -> tuple[str, ...]:
    """Infer the class name of each model output from the names of a dataset's class directories.

    Args:
        class_names: Names of the class directories.
        directory: The dataset's directory, for messages.
        output_count: Number of model outputs, or None if the model is unknown.

    Raises:
        DataError: The names are numbers whose numeric order differs from their lexicographic order.
    """
    names = sorted(class_names)
    # A model with one output per class directory, as for Tiny-ImageNet, was trained on them in sorted order.
    if are_wordnet_ids(names) and output_count != len(names):
        wordnet_ids = get_imagenet_wordnet_ids()
        if set(names) <= set(wordnet_ids):
            logger.info("The class directories in %s are WordNet ids, so they get ImageNet's labels.", directory)
            return wordnet_ids
    if all(name.isdecimal() for name in names):
        # ImageNet-V2 names each class directory by its ImageNet label.
        imagenet_labels = tuple(map(str, range(IMAGENET_CLASS_COUNT)))
        if (output_count or len(names)) == IMAGENET_CLASS_COUNT and set(names) <= set(imagenet_labels):
            logger.info("The class directories in %s are numbers, so their names are used as labels.", directory)
            return imagenet_labels
        if names != sorted(names, key=int):
            raise DataError(
                f"The class directories in {directory} sort differently as numbers (2, 10) and as text (10, 2). "
                "List the model's classes in order in a text file, and pass it as classes (--classes)."
            )
    return tuple(names)


def validate_class_list(listed_classes: Sequence[str], dataset_classes: Collection[str], directory: Path) -> None:
    """Check that the dataset classes that are not in `listed_classes` were omitted on purpose.

    Raises:
        DataError: No dataset class is listed, or an unlisted one has nearly the name of an unmatched list entry.
    """
    unlisted_classes = sorted(set(dataset_classes) - set(listed_classes))
    if len(unlisted_classes) == len(dataset_classes):
        raise DataError(
            f"classes: no listed name is a class of {directory}, whose classes include "
            f"{', '.join(unlisted_classes[:4])}."
        )
    unmatched_entries = {normalize_name(name): name for name in set(listed_classes) - set(dataset_classes)}
    for name in unlisted_classes:
        # Numbered names, such as class10 and class11, are similar without being misspelled.
        cutoff = 1 if re.search(r"\d", name) else _MISSPELLING_SIMILARITY
        matches = get_close_matches(normalize_name(name), unmatched_entries, n=1, cutoff=cutoff)
        if matches:
            raise DataError(
                f"classes: {directory} has the class {name!r}, but the list has {unmatched_entries[matches[0]]!r}. "
                "Use the same spelling in both, or move that class out of the dataset."
            )
