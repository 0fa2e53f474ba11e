"""The user's functions that are reachable from an object, and the files and environment variables that they read."""

import hashlib
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from types import CodeType, FunctionType

from .digests import hash_json
from .functions import FunctionAnalysis

_DATA_FILE_SUFFIXES = {
    ".json",
    ".yaml",
    ".yml",
    ".toml",
    ".ini",
    ".cfg",
    ".txt",
    ".csv",
    ".npy",
    ".npz",
    ".pt",
    ".pth",
    ".safetensors",
}


@dataclass(kw_only=True)
class ReachableCode:
    """The information that a traversal of an object graph accumulates about the user's code.

    Attributes:
        functions: The analysis of each reachable function.
        code_objects: The code object of each reachable function.
        source_directories: The directories of the files that define those functions.
        referenced_names: Every name that one of the functions may look up.
        has_dynamic_lookup: Whether one of the functions computes a name that it looks up.
        strings: The strings and paths among the reachable values.
    """

    functions: set[FunctionAnalysis] = field(default_factory=set)
    code_objects: set[CodeType] = field(default_factory=set)
    source_directories: set[Path] = field(default_factory=set)
    referenced_names: set[str] = field(default_factory=set)
    has_dynamic_lookup: bool = False
    strings: set[str] = field(default_factory=set)

    @property
    def reads_external_inputs(self) -> bool:
        """Whether a function may read a file or an environment variable when it is called."""
        return any(
            function.reads_files or function.reads_environment or "open" in function.referenced_names
            for function in self.functions
        )

    def add_function(self, function: FunctionType, analysis: FunctionAnalysis) -> None:
        self.functions.add(analysis)
        self.code_objects.add(function.__code__)
        self.referenced_names |= analysis.referenced_names
        self.has_dynamic_lookup |= analysis.has_dynamic_lookup
        if "__file__" in function.__globals__:
            self.source_directories.add(Path(function.__globals__["__file__"]).parent)

    def is_referenced(self, name: str) -> bool:
        """Check whether a function may look up a member called `name`."""
        return name in self.referenced_names or (self.has_dynamic_lookup and not name.startswith("__"))

    def hash_external_inputs(self, option_strings: Collection[str], environment: Mapping[str, str]) -> str:
        """Hash the environment variables and data files that the functions read by a name known before they run.

        Args:
            option_strings: The string values of the method's options, which may also name variables and files.
            environment: The environment variables.
        """
        readers = [function for function in self.functions if function.reads_environment]
        variable_names = self._collect_accessible_strings(readers, option_strings).intersection(environment)
        variables = [[name, environment[name]] for name in sorted(variable_names)]
        file_digests = {hashlib.sha256(path.read_bytes()).hexdigest() for path in self.find_data_files(option_strings)}
        return hash_json([variables, sorted(file_digests)])

    def find_data_files(self, option_strings: Collection[str]) -> set[Path]:
        """Find the existing data files that are named by a string accessible to a function that reads files.

        Each name is resolved against the source directories, the working directory and every directory that such a
        string names.
        """
        readers = [function for function in self.functions if function.reads_files]
        strings = self._collect_accessible_strings(readers, option_strings)
        file_names = [string for string in strings if PurePath(string).suffix in _DATA_FILE_SUFFIXES]
        named_directories = [Path(string) for string in strings if os.path.isdir(string)]  # noqa: PTH112
        directories = [*self.source_directories, Path(), *named_directories]
        candidates = {directory / file_name for directory in directories for file_name in file_names}
        return {path for path in candidates if os.path.isfile(path)}  # noqa: PTH113

    def _collect_accessible_strings(
        self, readers: Collection[FunctionAnalysis], option_strings: Collection[str]
    ) -> set[str]:
        """Collect the string constants of `readers`, and the strings that any function may receive as a value."""
        constants = {string for function in self.functions for string in function.string_constants}
        values = (self.strings - constants) | set(option_strings)
        return {string for reader in readers for string in reader.string_constants | values}
