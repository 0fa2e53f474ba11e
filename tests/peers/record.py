"""Record tests/data/peers.npz from checkouts of the published code.

Usage: python tests/peers/record.py DIRECTORY [METHOD ...]

DIRECTORY contains a clone of each repository in tests/data/README.md, under the repository's name. Only the logits that
the published code returns are stored.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
from recipes import RECIPES
from trace_networks import BATCHES, DATA_DIRECTORY, LEARNING_RATES_BY_NORM, create_network

from paretotta.methods.integration import seed_torch

OUTPUT_PATH = DATA_DIRECTORY / "peers.npz"
RECORDED_BATCH_INDICES = [0, 1, 5, 11]


def record_method(name, checkouts_directory):
    """Run the published code of the method `name`, and return its logits under the keys NORM/NAME."""
    # Some repositories move tensors to a GPU without checking that there is one.
    torch.Tensor.cuda = lambda tensor, *args, **kwargs: tensor
    torch.cuda.set_device = lambda device: None
    recipe = RECIPES[name]
    recordings = {}
    for norm in recipe.norms:
        step = recipe.create_step(checkouts_directory, create_network(norm), LEARNING_RATES_BY_NORM[norm])
        logits = []
        for batch_index, batch in enumerate(BATCHES):
            seed_torch(0, batch_index, 0, torch.device("cpu"))
            logits.append(step(batch.clone()).detach().clone())
        recordings[f"{norm}/{name}"] = torch.stack(logits)[RECORDED_BATCH_INDICES].numpy()
    return recordings


def main():
    checkouts_directory = Path(sys.argv[1])
    method_names = sys.argv[2:] or list(RECIPES)
    old_recordings = dict(np.load(OUTPUT_PATH))
    new_recordings = {}
    # Each method runs in a new process, because the repositories have modules with the same names.
    with ProcessPoolExecutor(2, get_context("spawn"), max_tasks_per_child=1) as executor:
        futures = {name: executor.submit(record_method, name, checkouts_directory) for name in method_names}
        for name, future in futures.items():
            if error := future.exception():
                print(f"{name} failed: {error.__cause__ or error}")
            else:
                new_recordings |= future.result()
    for key, logits in new_recordings.items():
        if key in old_recordings:
            print(f"{key:20} changed by {abs(logits - old_recordings[key]).max():.0e}")
        else:
            print(f"{key:20} is new")
    np.savez_compressed(OUTPUT_PATH, **(old_recordings | new_recordings))


if __name__ == "__main__":
    main()
