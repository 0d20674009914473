"""Describe LangChain's objects through their common interfaces. No provider is imported."""

from __future__ import annotations

import re
import sys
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
from ..code.references import RUNS_TOOLS, Chain, Reference, Role, Step
from ..parts import USE, Spot
from ..peek import (
    MISSING,
    attributes_of,
    bases_of,
    class_attribute,
    has_base,
    is_a,
    module_of,
    name_of,
)
from . import data
from .classes import (
    attribute_names,
    describe_attribute,
    describe_methods,
)
from .fields import describe_fields, is_default, is_idle
from .schemas import is_pydantic
from .tools import describe_bound_tools, describe_tool, describe_tool_node
from .walk import Walk

_STATEFUL = (
    "BaseStore", "BaseCheckpointSaver", "BaseCache", "BaseChatMessageHistory", "BaseRateLimiter",
    "BaseCallbackHandler", "BaseCallbackManager", "BaseMemory", "RemoteGraph", "RetryPolicy",
)  # fmt: skip


def describe_langchain(walk: Walk, value: Any, spot: Spot) -> None:
    """An object whose class is, or derives from, one of LangChain's or LangGraph's."""
    cls = type(value)
    if has_base(cls, "lang", *_STATEFUL):
        return walk.skip(spot, f"is a {name_of(cls)}, whose contents are not compared")
    if only_retries(value):
        return walk.skip(spot)
    if structure.is_tool_node(value):
        describe_tool_node(walk, value, spot)
    elif is_a(value, BaseTool):
        return describe_tool(walk, value, spot)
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


def only_retries(value: object) -> bool:
    cls = type(value)
    return module_of(cls).startswith("langchain.") and name_of(cls).endswith("RetryMiddleware")


def describe_steps(walk: Walk, steps: list[Any], spot: Spot) -> None:
    for index, step in enumerate(steps):
        walk.adopt(step if callable(step) and not is_a(step, BaseLanguageModel) else None)
        at = spot if len(steps) == 1 else spot.child(index, f".{_step_name(step, index)}")
        walk.value(step, at.but(role=Role.CALL, depth=spot.depth + 1))


def _step_name(step: Any, index: int) -> str:
    while is_a(step, RunnableBindingBase):
        step = vars(step)["bound"]
    if is_a(step, BaseLanguageModel):
        return "model"
    return "prompt" if is_a(step, BasePromptTemplate) else f"step{index + 1}"


def _describe_binding(walk: Walk, binding: Any, spot: Spot) -> None:
    """Retries and tracing leave the bound runnable where it would be without them."""
    held = walk.watch.attributes(binding)
    walk.value(walk.watch.item(held, "bound"), spot.but(depth=spot.depth + 1))
    bound = spot.child("bound").but(kind="model", role=Role.READ, only_offers_tools=True)
    configurable = walk.watch.item(walk.watch.item(held, "config"), "configurable")
    for source in (walk.watch.item(held, "kwargs"), configurable):
        for key, item in data.entries_of(walk, source) if type(source) is dict else ():
            if key == "tools" and type(item) is list:
                describe_bound_tools(walk, item, bound.attribute(key).but(kind="tool"))
            elif not key.startswith("ls_") and not OPERATIONAL.fullmatch(key):
                walk.named(
                    key, item, bound.attribute(key, Role.OFFER if is_a(item, type) else None)
                )


def _describe_settings(walk: Walk, value: Any, spot: Spot) -> None:
    cls = type(value)
    library = next(b for b in bases_of(cls) if not walk.owns_class(b) and not _is_made_up(b))
    spot = spot.but(role=Role.READ)
    is_model = is_a(value, BaseLanguageModel) or has_base(cls, "langchain", "Embeddings")
    if is_model:
        spot = spot.but(kind="model", name=spot.name or "model")
    elif has_base(cls, "langchain", "AgentMiddleware"):
        walk.adopt(value)
        spot = spot.but(name=name_of(cls), only_offers_tools=True)
    # The package is left out, since integrations move from one package to another.
    walk.add(spot, name_of(library), kind="model" if is_model else USE)
    _note_configurable_fields(walk, value)
    if "tools" in walk.watch.attributes(value) and not is_model:
        walk.words.add(RUNS_TOOLS)
    if is_pydantic(cls):
        idle = ("id",) if is_a(value, BaseMessage) or name_of(cls) == "Document" else ("name",)
        describe_fields(walk, value, spot, idle)
    else:
        _describe_constructor_arguments(walk, value, spot)


def _is_made_up(cls: type) -> bool:
    """Whether a decorator built this middleware class, and named it after the user's function."""
    home = attributes_of(sys.modules.get(module_of(cls)))
    return name_of(cls) not in home and has_base(cls, "langchain", "AgentMiddleware")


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
        if is_idle(name, value) or (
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
        if not is_default(walk, item, default):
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
