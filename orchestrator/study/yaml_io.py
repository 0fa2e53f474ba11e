"""Reading and writing YAML as plain data.

Every scalar is read as a string, so that the study's schema decides the types of `1e-3`, `no` and `"8"`.
"""

import re
from itertools import pairwise
from typing import Any

import yaml

from paretotta.orchestrator.errors import StudyError

MAX_BYTES = 256 * 1024
MAX_DEPTH = 12
MAX_VALUE_COUNT = 100_000

_MERGE_KEY = "<<"
_NO_BREAK_SPACE = "\xa0".encode()
# The endings of keys that take only integers, whose commas are therefore not decimal separators.
_INTEGER_KEY_SUFFIXES = ("seed", "severity", "size", "ng")


def parse_yaml(content: bytes) -> Any:
    """Parse a YAML document into dicts, lists and strings, or into None if it is empty.

    Raises:
        StudyError: If the document is malformed or exceeds a size limit, or if it has a tag, a duplicate key or a
            comma that may be a decimal separator.
    """
    if len(content) > MAX_BYTES:
        raise StudyError(
            f"The study is larger than {MAX_BYTES // 1024} KB. Lists are grid axes, so a study can be short."
        )
    try:
        _validate_depth(content)
        root_node = yaml.compose(content, yaml.CBaseLoader)
    except yaml.MarkedYAMLError as error:
        raise StudyError(_format_syntax_error(error, content)) from None
    except yaml.YAMLError:
        raise StudyError("The study is not UTF-8 text. Save it as UTF-8.") from None
    return None if root_node is None else _NodeConverter().convert(root_node, key="", depth=0)


def dump_yaml(study: dict[str, Any]) -> bytes:
    """Serialize a study as UTF-8 YAML, with its keys in their given order."""
    return yaml.safe_dump(study, sort_keys=False, default_flow_style=None, allow_unicode=True, width=120).encode()


def _validate_depth(content: bytes) -> None:
    """Check the nesting depth on the parser's events, because composing a deep document overflows the stack."""
    depth = 0
    for event in yaml.parse(content, yaml.CBaseLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if depth > MAX_DEPTH:
            raise StudyError(f"The study is nested more than {MAX_DEPTH} levels deep. Flatten it.")


def _format_syntax_error(error: yaml.MarkedYAMLError, content: bytes) -> str:
    line_index = error.problem_mark.line if error.problem_mark else 0
    lines = content.decode(errors="replace").splitlines()
    excerpt = lines[min(line_index, len(lines) - 1)][:80]
    hint = "Indent with spaces, not tabs." if b"\t" in content else "Check indentation, brackets and quotes."
    if _NO_BREAK_SPACE in content:
        hint += " The study has non-breaking spaces; replace them."
    return f"line {line_index + 1}, {excerpt!r}: {error.problem}. {hint}"


class _NodeConverter:
    """Converts YAML nodes to plain data. It limits their count and depth, which aliases can increase without bound."""

    def __init__(self) -> None:
        self._value_count = 0

    def convert(self, node: yaml.Node, key: str, depth: int) -> Any:
        """Convert `node`, which is at nesting level `depth` and belongs to the mapping key `key`."""
        self._value_count += 1
        if self._value_count > MAX_VALUE_COUNT or depth > MAX_DEPTH:
            raise StudyError(
                f"The study expands to over {MAX_VALUE_COUNT:,} values or {MAX_DEPTH} levels. Use fewer aliases."
            )
        if not node.tag.endswith((":str", ":seq", ":map")):
            raise StudyError(
                f"{_format_location(node, key)}: the tag {node.tag} is not allowed. Write the plain value."
            )
        if isinstance(node, yaml.ScalarNode):
            return node.value
        if node.flow_style:  # type: ignore[attr-defined]
            _validate_no_decimal_commas(node, key)
        if isinstance(node, yaml.SequenceNode):
            return [self.convert(item, key, depth + 1) for item in node.value]
        return self._convert_mapping(node, key, depth)

    def _convert_mapping(self, node: yaml.Node, parent_key: str, depth: int) -> dict[str, Any]:
        explicit_items: dict[str, Any] = {}
        merged_items: dict[str, Any] = {}
        for key_node, value_node in node.value:
            key = str(self.convert(key_node, parent_key, depth + 1))
            if key in explicit_items:
                raise StudyError(f"{_format_location(key_node, key)} is given twice. Keep one, or use a list.")
            value = self.convert(value_node, key, depth + 1)
            if key == _MERGE_KEY and isinstance(value, dict):
                merged_items |= value
            else:
                explicit_items[key] = value
        return merged_items | explicit_items


def _format_location(node: yaml.Node, key: str) -> str:
    return f"line {node.start_mark.line + 1}: {key}"


def _is_number_node(node: yaml.Node) -> bool:
    return isinstance(node.value, str) and re.fullmatch(r"-?\d[\d.e-]*", node.value) is not None


def _validate_no_decimal_commas(node: yaml.Node, key: str) -> None:
    """Raise a `StudyError` if a comma without a space in a flow collection may be a decimal separator.

    `[0,1]` is two values. `0,05` is ambiguous because of its leading zero. `0,5` is ambiguous in a mapping, and in a
    list whose other commas are followed by a space.
    """
    is_list = isinstance(node, yaml.SequenceNode)
    items = node.value if is_list else [part for key_and_value in node.value for part in key_and_value]
    number_pairs = [
        (left, right) for left, right in pairwise(items) if _is_number_node(left) and _is_number_node(right)
    ]
    unspaced_pairs = [
        (left, right) for left, right in number_pairs if right.start_mark.index - left.end_mark.index == 1
    ]
    has_mixed_spacing = len(unspaced_pairs) < len(number_pairs)
    is_integer_key = key.lower().endswith(_INTEGER_KEY_SUFFIXES)
    is_ambiguous_context = not is_list or (has_mixed_spacing and not is_integer_key)
    for left, right in unspaced_pairs:
        has_decimal_point = "." in left.value or "." in right.value
        has_leading_zero = re.match(r"0\d", right.value) is not None
        if not has_decimal_point and (has_leading_zero or is_ambiguous_context):
            raise StudyError(
                f"{_format_location(node, key)}: {left.value},{right.value} is ambiguous. "
                f"Write {left.value}.{right.value} for one number, or put a space after the comma for two."
            )
