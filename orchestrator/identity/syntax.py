"""Syntax trees without the parts that cannot change a result: comments, docstrings, annotations and formatting."""

import ast
import linecache
from collections.abc import Collection
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef

_IGNORED_FIELDS = {"annotation", "returns", "type_comment", "type_params", "type_ignores", "kind", "simple"}


class _FunctionLocation(NamedTuple):
    """The `co_name` and `co_firstlineno` of a function's code object."""

    name: str
    first_line: int


def normalize_syntax(node: Any, excluded_names: Collection[str] = ()) -> Any:
    """Convert a syntax tree to nested lists of strings that are the same in every Python version.

    Args:
        node: A syntax node, a list of nodes, or the value of a node's field.
        excluded_names: The names of the function and class definitions to omit.
    """
    if isinstance(node, list):
        return [normalize_syntax(item, excluded_names) for item in node if not _is_omitted(item, excluded_names)]
    if not isinstance(node, ast.AST):
        return repr(node)
    if isinstance(node, ast.AnnAssign) and node.value is not None:
        node = ast.Assign([node.target], node.value)
    # Empty fields are omitted, because each Python version adds optional ones.
    fields = [
        [name, normalize_syntax(value, excluded_names)]
        for name, value in ast.iter_fields(node)
        if name not in _IGNORED_FIELDS and value not in (None, [])
    ]
    return [type(node).__name__, *fields]


def _is_omitted(node: Any, excluded_names: Collection[str]) -> bool:
    """Check whether `node` is an excluded definition or a statement without effect, such as a docstring."""
    if isinstance(node, FunctionNode | ast.ClassDef):
        return node.name in excluded_names
    if isinstance(node, ast.Expr):
        return isinstance(node.value, ast.Constant)
    return isinstance(node, ast.Pass)


def collect_string_constants(tree: ast.AST) -> set[str]:
    """Collect the string constants of `tree`, except for docstrings."""
    docstring_ids = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    return {
        node.value
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and id(node) not in docstring_ids
    }


def find_function_bodies(code: CodeType) -> list[ast.AST]:
    """Find the body of `code` in its source file.

    Returns:
        One body for most functions, none if there is no source, and several for lambdas that share a line.
    """
    source = "".join(linecache.getlines(code.co_filename))
    return _index_function_bodies(source).get(_FunctionLocation(name=code.co_name, first_line=code.co_firstlineno), [])


@lru_cache(256)
def _index_function_bodies(source: str) -> dict[_FunctionLocation, list[ast.AST]]:
    """Index the function bodies of `source`. Decorators and defaults are omitted, because their values are hashed."""
    bodies: dict[_FunctionLocation, list[ast.AST]] = {}
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, FunctionNode):
            first_line = min(part.lineno for part in [node, *node.decorator_list])
            location = _FunctionLocation(name=node.name, first_line=first_line)
            statements = node.body
        elif isinstance(node, ast.Lambda):
            location = _FunctionLocation(name="<lambda>", first_line=node.lineno)
            statements = [ast.Return(node.body)]
        else:
            continue
        bodies.setdefault(location, []).append(ast.Module(statements, []))
    return bodies
