"""The components of a trial id that describe the model and the method.

The driver computes ids from them, and each worker checks that it computes the same components.
"""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from paretotta.orchestrator.study.methods import Method
from paretotta.orchestrator.user_code.loading import UserCode
from paretotta.orchestrator.user_code.serialization import SerializedObject

from .code_versions import SHARED_CODE, get_code_version
from .digests import hash_json
from .file_access import guard_file_access
from .object_graph import ObjectGraphHash
from .operations import hash_operations

# These keys are hash inputs. Users also see them as the reason why a trial runs again.
MODEL_KEY = "the model's weights or code"
OPERATIONS_KEY = "the model's operations"
METHOD_KEY = "the method's code"
METHOD_INPUTS_KEY = "a file or variable that the method reads"
SHARED_CODE_KEY = "paretotta's own code"

# A method that has no declared version has this one, which is a hash input.
_USER_METHOD_VERSION = "own"
# A base class from one of these packages is not part of the user's code.
_FRAMEWORK_PACKAGES = {"paretotta", "torch", "builtins", "abc", "typing"}


def hash_model_operations(model: SerializedObject, shape: Sequence[int]) -> str:
    """Hash the operations that a new copy of `model` runs on images of `shape`, which is (height, width, channels)."""
    return hash_operations(model.deserialize(), shape)


def hash_user_code(code: UserCode, value: Any) -> ObjectGraphHash:
    """Hash `value`, which is the deserialized class or function of `code`.

    The packages that define `value` and its base classes count as the user's code even if they are installed.
    """
    definitions = getattr(value, "__mro__", [value])
    packages = {str(getattr(definition, "__module__", "")).partition(".")[0] for definition in definitions}
    return ObjectGraphHash(value, code.serialized.packages | (packages - _FRAMEWORK_PACKAGES))


def hash_external_inputs(method: Method, code_hashes: Sequence[ObjectGraphHash], environment: Mapping[str, str]) -> str:
    """Hash the data files and the variables of `environment` that the user's code of `method` reads.

    `code_hashes` has the result of `hash_user_code` for each item of `method.user_code`.
    """
    option_strings = _list_option_strings(method)
    return hash_json(
        [code_hash.reachable_code.hash_external_inputs(option_strings, environment) for code_hash in code_hashes]
    )


def restrict_file_access(method: Method, code_hashes: Sequence[ObjectGraphHash]) -> AbstractContextManager[None]:
    """Return a context in which `method` may read only those files of the user's that `hash_external_inputs` covers."""
    option_strings = _list_option_strings(method)
    code_objects = {code for code_hash in code_hashes for code in code_hash.reachable_code.code_objects}
    paths = {path for code_hash in code_hashes for path in code_hash.reachable_code.find_data_files(option_strings)}
    return guard_file_access(code_objects, paths)


def compute_code_identity(method: Method, code_hashes: Sequence[ObjectGraphHash]) -> dict[str, str]:
    """Compute the components `SHARED_CODE_KEY` and `METHOD_KEY`.

    `code_hashes` has the result of `hash_user_code` for each item of `method.user_code`. If there are any, their hash
    follows the method's version after a space.
    """
    method_identity = get_code_version(method.base) if isinstance(method.base, str) else _USER_METHOD_VERSION
    if code_hashes:
        method_identity += f" {hash_json([code_hash.digest for code_hash in code_hashes])}"
    return {SHARED_CODE_KEY: get_code_version(SHARED_CODE), METHOD_KEY: method_identity}


def _list_option_strings(method: Method) -> list[str]:
    return [value for value in method.options.values() if isinstance(value, str)]
