"""Exceptions for input data that cannot be used."""


class DataError(ValueError):
    """The data is invalid. The message names the path and the remedy."""


class DatasetNotFoundError(DataError):
    """The directory does not exist or contains no dataset, as opposed to containing an invalid one."""
