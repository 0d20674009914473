"""Tools: what a model is told about them, and their bodies where the node runs them."""

from __future__ import annotations

from types import FunctionType
from typing import Any

from ..._langgraph import structure
from ..code.references import RUNS_TOOL_NODE, RUNS_TOOLS, Role
from ..declaration import declared_on
from ..parts import Spot
from ..peek import MISSING, class_attribute, has_base, is_a
from ..secrets import scrub
from . import data
from .classes import describe_mentioned_types, describe_methods
from .fields import describe_fields
from .schemas import Field, TypeText, fields_of, hints_of, unindented
from .walk import Walk

_RUNS = Role.READ | Role.CALL


def describe_bound_tools(walk: Walk, tools: list[Any], spot: Spot) -> None:
    walk.words.add("bind_tools")
    for index, tool in enumerate(walk.watch.elements(tools)):
        schema = tool.get("function", tool) if type(tool) is dict else tool
        name = schema.get("name") if type(schema) is dict else data.label_of(schema)
        at = spot.attribute(name if type(name) is str and name else str(index), Role.OFFER)
        if type(schema) is not dict:
            walk.value(schema, at)
            continue
        for key, item in data.entries_of(walk, schema):
            if key == "description" and type(item) is str:
                item = unindented(item)
            # A schema's keys are the tool's arguments, and `timeout` is as good a one as any.
            walk.add(at.attribute(key), *[_schema_text(item)] * 2)


def _schema_text(schema: Any, indent: str = "") -> str:
    if type(schema) is dict and len(indent) < 60:
        inner = indent + "  "
        lines = (f"\n{inner}{key}: {_schema_text(schema[key], inner)}" for key in sorted(schema))
        return "".join(lines) if indent else "".join(lines).lstrip("\n")
    if type(schema) is list and len(indent) < 60:
        return "[" + ", ".join(_schema_text(item, indent + "  ") for item in schema) + "]"
    return scrub(schema) if type(schema) is str else data.scalar(schema) or "…"


def describe_tool_node(walk: Walk, node: Any, spot: Spot) -> None:
    if spot.only_offers_tools:
        return
    if getattr(declared_on(node), "side_effects", None) is not False:
        walk.words.add(RUNS_TOOL_NODE)
    tools, settings = structure.tool_node_parts(node)
    for name, tool in data.entries_of(walk, tools):
        walk.value(tool, spot.child("tools").child(name, role=Role.CALL))
    for name, setting in settings.items():
        is_default = type(setting) is FunctionType and setting.__name__.startswith("_default")
        if setting is not None and not is_default:
            walk.named(name, setting, spot.attribute(name, Role.CALL))


def describe_tool(walk: Walk, tool: Any, spot: Spot) -> None:
    held = walk.watch.attributes(tool)
    name, description, schema = (
        walk.watch.item(held, k) for k in ("name", "description", "args_schema")
    )
    spot = spot.but(name=str(name), kind="tool")
    if spot.name in walk.ignore:
        return walk.skip(spot)
    walk.add(spot, str(name))
    is_offered = spot.only_offers_tools or bool(spot.role & (Role.OFFER | Role.READ))
    if is_offered:
        walk.named("description", unindented(description), spot.attribute("description"))
    if is_a(schema, type):
        _describe_arguments(walk, fields_of(schema) or {}, is_offered, spot)
    elif type(schema) is dict and is_offered:
        walk.add(spot.attribute("args"), _schema_text(schema))
    if walk.watch.item(held, "return_direct") is True:
        walk.value(True, spot.attribute("return_direct"))
    if is_offered and schema is None and walk.owns_class(type(tool)):
        describe_signature(walk, class_attribute(type(tool), "_run"), spot.child("run"))
    if spot.only_offers_tools or not spot.role & _RUNS:
        return
    if spot.role & Role.CALL:
        return _describe_body(walk, tool, schema, spot)

    def unless_only_offered() -> None:
        if RUNS_TOOLS in walk.words or "bind_tools" not in walk.words:
            _describe_body(walk, tool, schema, spot)

    walk.at_last(unless_only_offered, spot)


def _describe_body(walk: Walk, tool: Any, schema: Any, spot: Spot) -> None:
    held = walk.watch.attributes(tool)
    bodies = [walk.watch.item(held, key) for key in ("func", "coroutine")]
    for body in bodies if any(body not in (None, MISSING) for body in bodies) else [tool]:
        walk.adopt(body)
    describe_fields(walk, tool, spot.but(role=Role.CALL), ("name", "description", "args_schema"))
    if walk.owns_class(type(tool)):
        describe_methods(walk, tool, spot.child("methods"))
    if is_a(schema, type) and walk.owns_class(schema):  # It may have validators.
        walk.value(schema, spot.child("schema", role=Role.CALL))


def _describe_arguments(walk: Walk, fields: dict[str, Field], prose: bool, spot: Spot) -> None:
    types = TypeText(prose=prose)
    lines = []
    for name, field in fields.items():
        marks = [*getattr(field.info, "metadata", ()), *getattr(field.type, "__metadata__", ())]
        if any(has_base(m if is_a(m, type) else type(m), "lang", "InjectedToolArg") for m in marks):
            continue
        text = types.field(name, field)
        if "ToolRuntime" not in text and "RunnableConfig" not in text:
            hidden = field.default is MISSING or walk.excludes(
                name, field.default, spot.attribute(name)
            )
            lines.append(
                text + ("" if hidden else f" = {data.render(walk, field.default, spot) or '…'}")
            )
    at = spot.attribute("args")
    walk.add(at, "\n".join(lines))
    describe_mentioned_types(walk, types, at)


def describe_signature(walk: Walk, function: Any, spot: Spot) -> None:
    """A plain function that is offered to a model as a tool."""
    if type(function) is not FunctionType:
        return
    code, hints = function.__code__, hints_of(function)
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    defaults = dict(
        zip(
            reversed(names[: code.co_argcount]), reversed(function.__defaults__ or ()), strict=False
        )
    )
    defaults |= function.__kwdefaults__ or {}
    fields = {
        name: Field(hints.get(name, Any), defaults.get(name, MISSING))
        for name in names
        if name not in ("self", "run_manager")
    }
    spot = spot.but(name=function.__name__, kind="tool")
    walk.add(spot, function.__name__)
    description = walk.watch.attribute(function, "__doc__") or ""
    walk.named("description", unindented(description), spot.attribute("description"))
    _describe_arguments(walk, fields, True, spot)
