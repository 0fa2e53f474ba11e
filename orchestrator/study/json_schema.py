"""The parts of the study's JSON schema that pydantic cannot derive. Editors use the schema for completion."""

import math
from collections.abc import Mapping
from typing import Any

from paretotta.methods.registry.catalog import DEFAULTS_CHOICES, METHODS, OPTIONS
from paretotta.methods.registry.options import Option
from paretotta.methods.registry.updates import UPDATES, join_method_name

JsonSchema = dict[str, Any]

_JSON_TYPES = {int: "integer", float: "number", str: "string", bool: "boolean"}
# pydantic emits a limit under its own name for it if the field has a `BeforeValidator`.
_LIMIT_KEYWORDS = {"ge": "minimum", "le": "maximum"}


def relax_schema(schema: JsonSchema) -> JsonSchema:
    """Return a copy of `schema` that accepts what the validators accept.

    A single value may stand for a list. A string may stand for a number or a boolean, because YAML 1.1 reads 1e-3 as
    a string.
    """
    schema = {_LIMIT_KEYWORDS.get(keyword, keyword): value for keyword, value in schema.items() if keyword != "title"}
    if "anyOf" in schema:
        return schema | {"anyOf": [relax_schema(alternative) for alternative in schema["anyOf"]]}
    if schema.get("type") == "array" and "$ref" not in schema["items"]:
        item_schema = relax_schema(schema["items"])
        metadata = {keyword: schema[keyword] for keyword in sorted(schema) if keyword not in ("type", "items")}
        return metadata | {"anyOf": [item_schema, {"type": "array", "items": item_schema, "minItems": 1}]}
    if schema.get("type") in ("integer", "number", "boolean"):
        return schema | {"type": [schema["type"], "string"]}
    return schema


def relax_properties(schema: JsonSchema) -> None:
    """Apply `relax_schema` to each property of an object's `schema`, in place."""
    schema["properties"] = {key: relax_schema(subschema) for key, subschema in schema["properties"].items()}


def create_option_schema(option: Option) -> JsonSchema:
    """Create the schema of a list of values of a method option."""
    item_schema: JsonSchema = {"type": _JSON_TYPES[option.kind]}
    if math.isfinite(option.low):
        item_schema["minimum"] = option.low
    if math.isfinite(option.high):
        item_schema["maximum"] = option.high
    if option.choices:
        item_schema["examples"] = list(option.choices)
    if option.optional:
        item_schema = {"anyOf": [item_schema, {"type": "null"}]}
    return {"description": option.help, "type": "array", "items": item_schema}


def create_method_entry_schema() -> JsonSchema:
    """Create the schema of one entry under `method`: a name, or a mapping with a name and options."""
    objectives = [name for name, info in METHODS.items() if info.is_objective]
    names = [*METHODS, *(join_method_name(objective, update) for objective in objectives for update in UPDATES)]
    properties = {
        "name": {"type": "string", "examples": names},
        "label": {"type": "string"},
        "defaults": {"type": "string", "examples": list(DEFAULTS_CHOICES)},
        **{name: relax_schema(create_option_schema(option)) for name, option in OPTIONS.items()},
    }
    return {"type": ["string", "object"], "examples": names, "required": ["name"], "properties": properties}


def create_model_entry_schema(key_descriptions: Mapping[str, str]) -> JsonSchema:
    """Create the schema of one entry under `model`: a name, or a mapping with the keys of `key_descriptions`."""
    properties = {key: {"description": description} for key, description in key_descriptions.items()}
    return {"type": ["string", "object"], "required": ["name"], "properties": properties}
