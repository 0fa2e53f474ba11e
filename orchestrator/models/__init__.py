"""Loading of source models from hubs, checkpoints and the user's code, and training of a WideResNet."""
