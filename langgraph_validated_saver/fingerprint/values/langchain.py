"""Describe LangChain's objects through their common interfaces. No provider is imported."""

from __future__ import annotations

import re
from types import FunctionType
from typing import Any

from langchain_core.language_models import BaseLanguageModel
from langchain_core.messages import BaseMessage
from langchain_core.prompts import BasePromptTemplate
from langchain_core.runnables import RunnableLambda, RunnableSequence
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.tools import BaseTool

from ..._langgraph import structure
from ..code.cleanup import OPERATIONAL
from ..code.references import Chain, Reference, Role, Step
from ..parts import USE, Spot
from ..peek import MISSING, bases_of, class_attribute, has_base, is_a, name_of
from ..secrets import scrub
from . import data
from .attributes import stores_of
from .classes import (
    attribute_names,
    describe_attribute,
    describe_mentioned_types,
    describe_methods,
)
from .schemas import Field, TypeText, fields_of, hints_of, is_pydantic, unindented
from .walk import Walk

# Derived from other fields, or about transport, or a fake model's position in its responses.
_IDLE = re.compile(
    r"input_variables|optional_variables|input_types|validate_template|custom_(in|out)put_type"
    r"|config_factories|custom_get_token_ids|stream_chunk_timeout|usage_metadata|response_metadata"
    r"|i|index|sleep|call_count|state_schema|trace_policy|.*_socket_options"
)
_STATEFUL = (
    "BaseStore", "BaseCheckpointSaver", "BaseCache", "BaseChatMessageHistory", "BaseRateLimiter",
    "BaseCallbackHandler", "BaseCallbackManager", "BaseMemory", "RemoteGraph", "RetryPolicy",
)  # fmt: skip
_RUNS = Role.READ | Role.CALL


def describe_langchain(walk: Walk, value: Any, spot: Spot) -> None:
    """An object whose class is, or derives from, one of LangChain's or LangGraph's."""
    cls = type(value)
    if has_base(cls, "lang", *_STATEFUL):
        return walk.skip(spot, f"is a {name_of(cls)}, whose contents are not compared")
    if structure.is_tool_node(value):
        _describe_tool_node(walk, value, spot)
    elif is_a(value, BaseTool):
        return _describe_tool(walk, value, spot)
    elif is_a(value, RunnableBindingBase):
        _describe_binding(walk, value, spot)
    elif is_a(value, RunnableSequence):
        held = walk.watch.attributes(value)
        first, middle, last = (walk.watch.item(held, key) for key in ("first", "middle", "last"))
        describe_steps(walk, [first, *walk.watch.elements(middle), last], spot)
    elif is_a(value, RunnableLambda):
        held = walk.watch.attributes(value)
        describe_steps(walk, [held[key] for key in ("func", "afunc") if held.get(key)], spot)
    else:
        _describe_settings(walk, value, spot)
    if walk.owns_class(cls):
        describe_methods(walk, value, spot.child("methods"))


def describe_steps(walk: Walk, steps: list[Any], spot: Spot) -> None:
    for index, step in enumerate(steps):
        walk.adopt(step if callable(step) and not is_a(step, BaseLanguageModel) else None)
        at = spot if len(steps) == 1 else spot.child(index, f".{_step_name(step, index)}")
        walk.value(step, at._replace(role=Role.CALL, depth=spot.depth + 1))


def _step_name(step: Any, index: int) -> str:
    while is_a(step, RunnableBindingBase):
        step = vars(step)["bound"]
    if is_a(step, BaseLanguageModel):
        return "model"
    return "prompt" if is_a(step, BasePromptTemplate) else f"step{index + 1}"


def _describe_binding(walk: Walk, binding: Any, spot: Spot) -> None:
    """Retries and tracing leave the bound runnable where it would be without them."""
    held = walk.watch.attributes(binding)
    walk.value(walk.watch.item(held, "bound"), spot._replace(depth=spot.depth + 1))
    bound = spot.child("bound")._replace(kind="model", role=Role.READ, only_offers_tools=True)
    configurable = walk.watch.item(walk.watch.item(held, "config"), "configurable")
    for source in (walk.watch.item(held, "kwargs"), configurable):
        for key, item in data.entries_of(walk, source) if type(source) is dict else ():
            if key == "tools" and type(item) is list:
                _describe_bound_tools(walk, item, bound.attribute(key)._replace(kind="tool"))
            elif not key.startswith("ls_") and not OPERATIONAL.fullmatch(key):
                walk.named(
                    key, item, bound.attribute(key, Role.OFFER if is_a(item, type) else None)
                )


def _describe_bound_tools(walk: Walk, tools: list[Any], spot: Spot) -> None:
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


def _describe_tool_node(walk: Walk, node: Any, spot: Spot) -> None:
    if spot.only_offers_tools:
        return
    tools, settings = structure.tool_node_parts(node)
    for name, tool in data.entries_of(walk, tools):
        walk.value(tool, spot.child("tools").child(name, role=Role.CALL))
    for name, setting in settings.items():
        is_default = type(setting) is FunctionType and setting.__name__.startswith("_default")
        if setting is not None and not is_default:
            walk.named(name, setting, spot.attribute(name, Role.CALL))


def _describe_tool(walk: Walk, tool: Any, spot: Spot) -> None:
    held = walk.watch.attributes(tool)
    name, description, schema = (
        walk.watch.item(held, k) for k in ("name", "description", "args_schema")
    )
    spot = spot._replace(name=str(name), kind="tool")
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
    if spot.only_offers_tools or not spot.role & _RUNS:
        if walk.watch.item(held, "return_direct") is True:
            walk.value(True, spot.attribute("return_direct"))
        if schema is None and walk.owns_class(type(tool)):
            describe_signature(walk, class_attribute(type(tool), "_run"), spot.child("run"))
        return
    bodies = [walk.watch.item(held, key) for key in ("func", "coroutine")]
    for body in bodies if any(body not in (None, MISSING) for body in bodies) else [tool]:
        walk.adopt(body)
    _describe_fields(
        walk, tool, spot._replace(role=Role.CALL), ("name", "description", "args_schema")
    )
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
    spot = spot._replace(name=function.__name__, kind="tool")
    walk.add(spot, function.__name__)
    description = walk.watch.attribute(function, "__doc__") or ""
    walk.named("description", unindented(description), spot.attribute("description"))
    _describe_arguments(walk, fields, True, spot)


def _describe_settings(walk: Walk, value: Any, spot: Spot) -> None:
    cls = type(value)
    library = next(base for base in bases_of(cls) if not walk.owns_class(base))
    spot = spot._replace(role=Role.READ)
    is_model = is_a(value, BaseLanguageModel) or has_base(cls, "langchain", "Embeddings")
    if is_model:
        spot = spot._replace(kind="model", name=spot.name or "model")
    elif has_base(cls, "langchain", "AgentMiddleware"):
        walk.adopt(value)
        spot = spot._replace(name=name_of(cls), only_offers_tools=True)
    # The package is left out, since integrations move from one package to another.
    walk.add(spot, name_of(library), kind="model" if is_model else USE)
    _note_configurable_fields(walk, value)
    if is_pydantic(cls):
        idle = ("id",) if is_a(value, BaseMessage) or name_of(cls) == "Document" else ("name",)
        _describe_fields(walk, value, spot, idle)
    else:
        _describe_constructor_arguments(walk, value, spot)


def _describe_fields(walk: Walk, value: Any, spot: Spot, idle: tuple[str, ...]) -> None:
    """Only fields that differ from their default, so a library's new field is no change."""
    cls = type(value)
    held = walk.watch.attributes(value)
    fields = class_attribute(cls, "__pydantic_fields__")
    library = next(base for base in bases_of(cls) if not walk.owns_class(base))
    inherited = class_attribute(library, "__pydantic_fields__")
    for name in sorted(fields):
        if name in idle:
            continue
        if name not in inherited:
            describe_attribute(walk, value, name, spot)
        elif not _is_idle(name, value):
            if walk.knows(id(value), name):
                walk.skip(spot.attribute(name), data.WRITTEN)
                continue
            item = walk.watch.item(held, name)
            if not _is_default(walk, item, inherited[name].default) and not _is_from_profile(
                name, item, held
            ):
                walk.named(
                    name, item, spot.attribute(name, Role.OFFER if is_a(item, type) else None)
                )
    for extra in stores_of(walk, value)[1:]:
        for name, item in data.entries_of(walk, extra):
            if walk.owns_class(cls) and name not in class_attribute(
                library, "__private_attributes__"
            ):
                describe_attribute(walk, value, name, spot)
            elif not name.startswith("_"):
                walk.named(name, item, spot.attribute(name))


def _is_idle(name: str, value: Any) -> bool:
    if name == "metadata" and name_of(type(value)) == "Document":
        return False
    return bool(_IDLE.fullmatch(name) or OPERATIONAL.fullmatch(name))


def _is_default(walk: Walk, item: Any, default: Any) -> bool:
    if item is MISSING or item is default:
        return True
    if type(item) in (dict, list) and not item:
        return not (walk.watch.keys(item) if type(item) is dict else walk.watch.elements(item))
    return type(item) in data.ATOMS and type(default) in data.ATOMS and item == default


def _is_from_profile(name: str, item: Any, held: dict[str, Any]) -> bool:
    """Some providers fill in `max_tokens` from a table that changes with their version."""
    profile = held.get("profile")
    return (
        name == "max_tokens" and type(profile) is dict and profile.get("max_output_tokens") == item
    )


def _describe_constructor_arguments(walk: Walk, value: Any, spot: Spot) -> None:
    """The attributes that hold what the object was built with. Others are its working state."""
    defaults: dict[str, Any] = {}
    for base in bases_of(type(value)):
        constructor = vars(base).get("__init__")
        if type(constructor) is FunctionType and not walk.owns_class(base):
            code = constructor.__code__
            names = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]
            given = zip(
                reversed(code.co_varnames[: code.co_argcount]),
                reversed(constructor.__defaults__ or ()),
                strict=False,
            )
            defaults = (
                dict.fromkeys(names, MISSING)
                | dict(given)
                | (constructor.__kwdefaults__ or {})
                | defaults
            )
    is_store = has_base(type(value), "langchain", "VectorStore")
    if is_store:
        walk.note(f"the documents in {spot.name} are not compared")
    held = walk.watch.attributes(value)
    for attribute in attribute_names(walk, value) if walk.owns_class(type(value)) else ():
        if attribute.lstrip("_") not in defaults and not is_store:
            describe_attribute(walk, value, attribute, spot)
    for name, default in sorted(defaults.items()):
        if _is_idle(name, value) or (
            is_store and not re.search("embed|collection|namespace|_name", name)
        ):
            continue
        item = next(
            (v for key in (name, f"_{name}") if (v := walk.watch.item(held, key)) is not MISSING),
            MISSING,
        )
        if (
            item is MISSING
            and name_of(type(slot := class_attribute(type(value), name))) == "member_descriptor"
        ):
            item = walk.watch.slot(value, slot)
        if not _is_default(walk, item, default):
            walk.named(name, item, spot.attribute(name, Role.OFFER if is_a(item, type) else None))


def _note_configurable_fields(walk: Walk, value: Any) -> None:
    """`configurable_fields` and `init_chat_model` name `configurable` keys on the user's behalf."""
    held = walk.watch.attributes(value)
    keys: list[Any] = []
    if has_base(type(value), "langchain_core", "DynamicRunnable"):
        keys = [field.id for field in (held.get("fields") or {"": held["which"]}).values()]
    elif name_of(type(value)) == "_ConfigurableModel":
        names = held.get("_configurable_fields")
        names = (
            names
            if type(names) is list
            else ("model", "model_provider", "temperature", "max_tokens")
        )
        keys = [held.get("_config_prefix", "") + name for name in names]
    for key in keys:
        chain = Chain("ambient", "configurable", (Step("key", key),))
        walk.ambient.append(Reference(chain, False, Role.READ))
