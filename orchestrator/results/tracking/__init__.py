"""The MLflow mirror of the store. This is the only package that imports MLflow.

`client` runs in the driver and starts `mirror` as a child process, in which `reconciler` copies trials to MLflow.
"""
