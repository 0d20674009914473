"""Tools: what a model is told about them, and their bodies where the node runs them."""

from __future__ import annotations

from functools import partial, reduce
from types import FunctionType
from typing import Any

from ..._langgraph import structure
from ..code.references import RUNS_TOOL_NODE, RUNS_TOOLS, Role
from ..declaration import Declaration, declarations_of, declared_on, merged
from ..peek import MISSING, class_attribute, has_base, is_a
from ..results import ToolCapture
from ..schema import Fact, Form, When
from ..secrets import scrub
from . import data
from .classes import describe_mentioned_types, describe_methods
from .factories import describe_middleware
from .fields import describe_fields
from .frames import parameter_names
from .rendering import entries_of, render
from .schemas import SchemaField, TypeText, fields_of, hints_of, unindented
from .spots import Spot
from .walk import Declared, Walk

_MAX_SCHEMA_DEPTH = 100


def describe_bound_tools(walk: Walk, tools: list[Any], spot: Spot) -> None:
    """The tools that `bind_tools` has put in a model's request."""
    walk.words.add("bind_tools")
    for index, tool in enumerate(walk.watch.elements(tools)):
        if type(tool) is dict:
            _describe_bound_schema(walk, tool.get("function", tool), str(index), spot)
        else:
            walk.value(tool, spot.attribute(data.label_of(tool) or str(index), Role.OFFER))


def _describe_bound_schema(walk: Walk, schema: dict[str, Any], position: str, spot: Spot) -> None:
    """A tool in a provider's own format. One that the provider runs may have no name."""
    at = spot.attribute(str(schema.get("name") or position), Role.OFFER)
    for key, item in entries_of(walk, schema):
        if key == "description" and type(item) is str:
            item = unindented(item)
        # A schema's keys are the tool's arguments, and `timeout` is as good a one as any.
        walk.add(at.attribute(key), _schema_text(item))


def _schema_text(schema: Any, depth: int = 0) -> str:
    """A JSON schema as indented lines, for a diff."""
    if type(schema) is str:
        return scrub(schema)
    if type(schema) is dict and depth < _MAX_SCHEMA_DEPTH:
        start = "\n" + "  " * (depth + 1)
        lines = [f"{start}{key}: {_schema_text(schema[key], depth + 1)}" for key in sorted(schema)]
        return "".join(lines) if depth else "".join(lines).lstrip("\n")
    if type(schema) is list and depth < _MAX_SCHEMA_DEPTH:
        return "[" + ", ".join(_schema_text(item, depth + 1) for item in schema) + "]"
    return data.scalar(schema) or "…"


def describe_tool_node(walk: Walk, node: Any, spot: Spot) -> None:
    """A `ToolNode`: each of its tools, and what it does around a call."""
    if spot.only_offers_tools:
        return
    if getattr(declared_on(node), "side_effects", None) is not False:
        walk.words.add(RUNS_TOOL_NODE)
    tools, settings = structure.tool_node_parts(node)
    for name, tool in entries_of(walk, tools):
        walk.value(tool, spot.child("tools").child(name, role=Role.CALL))
    for name, setting in settings.items():
        is_default = type(setting) is FunctionType and setting.__name__.startswith("_default")
        if setting is None or is_default:
            continue
        if name.endswith("wrap_tool_call"):
            describe_middleware(walk, setting, spot.attribute(name, Role.CALL))
        else:
            walk.named(name, setting, spot.attribute(name, Role.CALL))


def describe_tool(walk: Walk, tool: Any, spot: Spot) -> None:
    """What a model is told about a tool counts if it is offered, and its body if it is called."""
    name = str(walk.watch.item(walk.watch.attributes(tool), "name"))
    spot = spot.but(name=name, kind="tool")
    if walk.ignores_code(spot):
        return
    if spot.only_offers_tools or not spot.role & (Role.READ | Role.CALL):
        shared = walk.share(spot, (id(tool), "offered"), tool)  # An agent offers it in many places.
        if shared is not None:
            _describe_interface(walk, tool, shared, When.ALWAYS)
        return
    if Role.OFFER in spot.role:
        _describe_interface(walk, tool, spot, When.ALWAYS)
    elif Role.READ in spot.role:
        _describe_interface(walk, tool, spot, When.OFFERED)
    else:
        _describe_interface(walk, tool, spot, When.CALLED)
    if Role.CALL in spot.role:
        _describe_body(walk, tool, spot)
    else:
        walk.at_last(partial(_describe_body_unless_only_offered, walk, tool, spot), spot)


def _describe_interface(walk: Walk, tool: Any, spot: Spot, when: When) -> None:
    """The tool's name and arguments. `when` is CALLED if no model is told about it here."""
    held = walk.watch.attributes(tool)
    schema = walk.watch.item(held, "args_schema")
    walk.put(spot, Form.VALUE, spot.name, Fact.TOOL)
    if when is not When.CALLED:
        _describe_offer(walk, tool, spot, when)
    elif is_a(schema, type):
        _describe_arguments(walk, fields_of(schema) or {}, False, spot.attribute("args", when=when))
    if walk.watch.item(held, "return_direct") is True:
        if when is When.OFFERED:
            when = When.CALLED
        walk.value(True, spot.attribute("return_direct", when=when))


def _describe_body_unless_only_offered(walk: Walk, tool: Any, spot: Spot) -> None:
    """Code that binds tools to a model, and shows no sign of running one, only offers them."""
    if RUNS_TOOLS in walk.words or "bind_tools" not in walk.words:
        _describe_body(walk, tool, spot)


def _describe_offer(walk: Walk, tool: Any, spot: Spot, when: When) -> None:
    """What a model is told about the tool."""
    held = walk.watch.attributes(tool)
    description, schema = (walk.watch.item(held, key) for key in ("description", "args_schema"))
    walk.named("description", unindented(description), spot.attribute("description", when=when))
    if is_a(schema, type):
        _describe_arguments(walk, fields_of(schema) or {}, True, spot.attribute("args", when=when))
    elif type(schema) is dict:
        walk.add(spot.attribute("args", when=when), _schema_text(schema))
    elif walk.owns_class(type(tool)):
        describe_signature(walk, class_attribute(type(tool), "_run"), spot.child("run", when=when))


def _describe_body(walk: Walk, tool: Any, spot: Spot) -> None:
    """What runs when the tool is called."""
    held = walk.watch.attributes(tool)
    functions = [walk.watch.item(held, key) for key in ("func", "coroutine")]
    functions = [one for one in functions if one is not None and one is not MISSING]
    for body in functions or [tool]:
        walk.adopt(body)
    declaration = _note_tool(walk, tool, functions, spot.name)
    spot = spot.child("body", role=Role.CALL, when=When.CALLED)
    if not declaration.auto:
        walk.put(spot, Form.IGNORED)
        return
    spot = spot.but(ignore=spot.ignore + declaration.ignore)
    describe_fields(walk, tool, spot, ("name", "description", "args_schema", "return_direct"))
    if walk.owns_class(type(tool)):
        describe_methods(walk, tool, spot.child("methods"))
    schema = walk.watch.item(held, "args_schema")
    if is_a(schema, type) and walk.owns_class(schema):  # It may have validators.
        walk.value(schema, spot.child("schema", role=Role.CALL))


def _note_tool(walk: Walk, tool: Any, functions: list[Any], name: str) -> Declaration:
    """List a tool that the node can run, and return all that is declared for it."""
    own = [found for holder in (*functions, tool) for found in declarations_of(holder)]
    if name in walk.tools:
        own.append(walk.tools[name])
    walk.reach.declared += [Declared(found, name) for found in own]
    declaration = reduce(merged, own, Declaration())
    metadata = walk.watch.attributes(tool).get("metadata")
    is_read_only = type(metadata) is dict and metadata.get("readOnlyHint") is True
    walk.reach.tools[name] = ToolCapture(declaration, is_read_only)
    return declaration


def _describe_arguments(
    walk: Walk, fields: dict[str, SchemaField], prose: bool, spot: Spot
) -> None:
    """The arguments that a model fills in. With `prose`, their descriptions count too."""
    types = TypeText(prose=prose)
    lines = []
    for name, field in fields.items():
        text = types.field(name, field)
        if _is_injected(field) or "ToolRuntime" in text or "RunnableConfig" in text:
            continue
        default = field.default
        is_hidden = walk.is_plumbing(name, default) or walk.ignores(default, spot.but(name=name))
        if default is not MISSING and not is_hidden:
            text += f" = {render(walk, default, spot) or '…'}"
        lines.append(text)
    walk.add(spot, "\n".join(lines))
    describe_mentioned_types(walk, types, spot)


def _is_injected(field: SchemaField) -> bool:
    """Whether LangChain supplies the argument, and not the model."""
    marks = [*getattr(field.info, "metadata", ()), *getattr(field.type, "__metadata__", ())]
    classes = [mark if is_a(mark, type) else type(mark) for mark in marks]
    return any(has_base(cls, "lang", "InjectedToolArg") for cls in classes)


def describe_signature(walk: Walk, function: Any, spot: Spot) -> None:
    """A plain function that is offered to a model as a tool."""
    if type(function) is not FunctionType:
        return
    names, hints = parameter_names(function), hints_of(function)
    positional = reversed(names[: function.__code__.co_argcount])
    defaults = dict(zip(positional, reversed(function.__defaults__ or ()), strict=False))
    defaults |= function.__kwdefaults__ or {}
    fields = {
        name: SchemaField(hints.get(name, Any), defaults.get(name, MISSING))
        for name in names
        if name not in ("self", "run_manager")
    }
    spot = spot.but(name=function.__name__, kind="tool")
    walk.add(spot, function.__name__)
    description = walk.watch.attribute(function, "__doc__") or ""
    walk.named("description", unindented(description), spot.attribute("description"))
    _describe_arguments(walk, fields, True, spot.attribute("args"))
