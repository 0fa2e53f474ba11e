"""Static analysis of a user's function: its syntax hash, and the names, files and modules that it refers to."""

import ast
import dis
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType

from .digests import hash_json
from .syntax import collect_string_constants, find_function_bodies, normalize_syntax

logger = logging.getLogger(__name__)

_FILE_READ_NAMES = {
    "read",
    "read_text",
    "read_bytes",
    "readlines",
    "load",
    "loads",
    "safe_load",
    "load_file",
    "loadtxt",
    "read_csv",
}
_FILE_WRITE_NAMES = {"write", "write_text", "write_bytes", "dump", "save", "savez", "to_csv"}
_ENVIRONMENT_READ_NAMES = {"environ", "getenv"}
# A function that uses one of these can look up any name.
_DYNAMIC_LOOKUP_NAMES = {"globals", "vars", "eval", "__dict__", "__getattribute__"}


@dataclass(frozen=True, kw_only=True)
class FunctionAnalysis:
    """The result of analyzing a function together with its nested functions.

    Attributes:
        syntax_digest: The hash of the parameter names and the normalized body.
        referenced_names: Every name that the function may look up on a class, a module or a model.
        global_names: The global variables that it loads, sorted.
        string_constants: Its string constants, without docstrings.
        imported_modules: The modules that it imports when it is called. A relative name starts with a dot.
        has_dynamic_lookup: Whether it computes a name that it looks up, so that `referenced_names` is incomplete.
        reads_files: Whether it refers to a function that reads files, and to none that writes files.
        reads_environment: Whether it refers to the environment variables.
    """

    syntax_digest: str
    referenced_names: frozenset[str]
    global_names: tuple[str, ...]
    string_constants: frozenset[str]
    imported_modules: tuple[str, ...]
    has_dynamic_lookup: bool
    reads_files: bool
    reads_environment: bool


def analyze_function(code: CodeType) -> FunctionAnalysis:
    """Analyze the bytecode of a function, and its source if that is available."""
    return _analyze_code(code, tuple(find_function_bodies(code)))


@lru_cache(4096)
def _analyze_code(code: CodeType, bodies: tuple[ast.AST, ...]) -> FunctionAnalysis:
    code_objects = list(_iterate_code_objects(code))
    instructions = [instruction for code_object in code_objects for instruction in dis.get_instructions(code_object)]
    names = {name for code_object in code_objects for name in code_object.co_names}
    global_names = {
        instruction.argval for instruction in instructions if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    }
    string_constants = {constant for body in bodies for constant in collect_string_constants(body)}
    nodes = [node for body in bodies for node in ast.walk(body)]
    return FunctionAnalysis(
        syntax_digest=_hash_function(code, bodies, instructions),
        referenced_names=frozenset(names | string_constants),
        global_names=tuple(sorted(global_names)),
        string_constants=frozenset(string_constants),
        imported_modules=tuple(name for node in nodes for name in _list_imported_modules(node)),
        has_dynamic_lookup=bool(names & _DYNAMIC_LOOKUP_NAMES) or any(map(_is_dynamic_getattr, nodes)),
        reads_files=bool(names & _FILE_READ_NAMES) and not names & _FILE_WRITE_NAMES,
        reads_environment=bool(names & _ENVIRONMENT_READ_NAMES),
    )


def _hash_function(code: CodeType, bodies: Sequence[ast.AST], instructions: Sequence[dis.Instruction]) -> str:
    parameter_names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    if bodies:
        return hash_json([parameter_names, normalize_syntax(list(bodies))])
    # Code that `exec` or a dataclass generated has no source.
    logger.debug("%s in %s has no source, so its bytecode is hashed.", code.co_qualname, code.co_filename)
    # The `argrepr` of a nested code object contains its memory address.
    bytecode = [
        [instruction.opname, "" if "code" in instruction.argrepr else instruction.argrepr]
        for instruction in instructions
    ]
    return hash_json([parameter_names, bytecode])


def _iterate_code_objects(code: CodeType) -> Iterator[CodeType]:
    """Yield `code` and the code objects that are nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_code_objects(constant)


def _is_dynamic_getattr(node: ast.AST) -> bool:
    """Check whether `node` calls `getattr` with a name that is not a constant."""
    match node:
        case ast.Call(func=ast.Name(id="getattr"), args=[_, ast.Constant(), *_]):
            return False
        case ast.Call(func=ast.Name(id="getattr")):
            return True
    return False


def _list_imported_modules(node: ast.AST) -> list[str]:
    if isinstance(node, ast.ImportFrom):
        return ["." * node.level + (node.module or "")]
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    return []
