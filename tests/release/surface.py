"""What scripts can depend on, as lines of text. A later release may add lines, and must keep these."""

import argparse

from django.core.management import get_commands, load_command_class
from drf_spectacular.generators import SchemaGenerator

from tenancy_admin import cli
from tenancy_admin.cli import management

DEEPEST = 5


def api():
    schema = SchemaGenerator().get_schema(public=True)
    for path, methods in schema["paths"].items():
        for method, operation in methods.items():
            name = f"{method.upper()} {path}"
            yield from (f"{name} ?{each['name']}" for each in operation.get("parameters", []) if each["in"] == "query")
            bodies = {"takes": operation.get("requestBody", {})}
            bodies |= {status: reply for status, reply in operation["responses"].items() if status.startswith("2")}
            for part, body in bodies.items():
                if part != "takes":
                    yield f"{name} {part}"
                for content in body.get("content", {}).values():
                    yield from (f"{name} {part} {field}" for field in _fields(schema, content["schema"]))


def required_by_api():
    """A later release may drop these, and must add none to an operation that exists."""
    schema = SchemaGenerator().get_schema(public=True)
    for path, methods in schema["paths"].items():
        for method, operation in methods.items():
            names = [each["name"] for each in operation.get("parameters", []) if each.get("required")]
            for content in operation.get("requestBody", {}).get("content", {}).values():
                names += _resolve(schema, content["schema"]).get("required", [])
            yield f"{method.upper()} {path}", sorted(set(names))


def command_line():
    yield from _options(cli._parser(), "tenancy-admin")
    for name in management.COMMANDS.keys() - {management.MANAGE}:
        module = name.replace("-", "_")
        yield from _options(load_command_class(get_commands()[module], module).create_parser("", name), name)


def _options(parser, name):
    yield name
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command, inner in action.choices.items():
                yield from _options(inner, f"{name} {command}".removeprefix("tenancy-admin "))
        else:
            yield from (f"{name} {option}" for option in action.option_strings or [f"<{action.dest}>"])


def _resolve(schema, shape):
    if len(shape.get("allOf", [])) == 1:
        shape = shape["allOf"][0]
    return schema["components"]["schemas"][shape["$ref"].rpartition("/")[2]] if "$ref" in shape else shape


def _fields(schema, shape, prefix=""):
    shape = _resolve(schema, shape)
    if "items" in shape:
        yield from _fields(schema, shape["items"], f"{prefix}[].")
    for name, inner in shape.get("properties", {}).items():
        yield f"{prefix}{name}: {_resolve(schema, inner).get('type', 'any')}"
        if prefix.count(".") < DEEPEST:
            yield from _fields(schema, inner, f"{prefix}{name}.")
