"""What the engine says, having no model to ask."""

import itertools
import json
from typing import Any

from tenancy_probe.engine import tokens

PROSE = "This reply comes from a simulated engine. It runs no model, but its prefix cache and its salts are real."
_SCALARS = {"string": "example", "integer": 1, "number": 1.0, "boolean": True, "null": None}
_MAX_DEPTH = 6


def prose(at_least: int = 0) -> list[str]:
    first = tokens.split(PROSE)
    endless = itertools.chain(first, itertools.cycle(tokens.split(f" {PROSE}")))
    return list(itertools.islice(endless, max(at_least, len(first))))


def json_for(schema: dict[str, Any] | None) -> list[str]:
    """A value of the schema's types. Patterns and bounds are not looked at."""
    schema = schema or {}
    return tokens.split(json.dumps(_example(schema, schema.get("$defs"), _MAX_DEPTH)))


def _example(schema: Any, definitions: Any, depth: int) -> Any:
    if depth == 0:
        return None
    match schema:
        case {"const": value} | {"enum": [value, *_]}:
            return value
        case {"$ref": str(reference)} if isinstance(definitions, dict):
            return _example(definitions.get(reference.rpartition("/")[2]), definitions, depth - 1)
        case {"anyOf": [first, *_]} | {"oneOf": [first, *_]}:
            return _example(first, definitions, depth - 1)
        case {"properties": dict(properties)}:
            return {name: _example(field, definitions, depth - 1) for name, field in properties.items()}
        case {"type": "array"}:
            return [_example(schema.get("items"), definitions, depth - 1)]
        case {"type": str(kind)} | {"type": [str(kind), *_]} if kind in _SCALARS:
            return _SCALARS[kind]
    return {}
