"""Describe LangChain's objects through their common interfaces. No provider is imported."""

from __future__ import annotations

import sys
from typing import Any

from langchain_core.language_models import BaseLanguageModel
from langchain_core.messages import BaseMessage
from langchain_core.prompts import BasePromptTemplate
from langchain_core.runnables import RunnableLambda, RunnableSequence
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.tools import BaseTool

from ..._langgraph import structure
from ..code.references import RUNS_TOOLS, Chain, Occurrence, Role, Step
from ..ignore import OPERATIONAL
from ..peek import attributes_of, bases_of, has_base, is_a, module_of, name_of
from ..schema import Fact, Sight
from .classes import describe_methods
from .factories import only_retries
from .fields import describe_constructor_arguments, describe_fields
from .rendering import entries_of
from .schemas import is_pydantic
from .spots import Spot
from .tools import describe_bound_tools, describe_tool, describe_tool_node
from .walk import Walk

# What these hold is the app's data, or says only how a run is carried out.
_STATEFUL = ("BaseStore", "BaseCheckpointSaver", "BaseChatMessageHistory", "BaseMemory")
_OPERATIONAL = (
    "BaseCache", "BaseCallbackHandler", "BaseCallbackManager", "BaseRateLimiter", "RetryPolicy",
)  # fmt: skip
_ANY_MODEL_FIELDS = ("model", "model_provider", "temperature", "max_tokens")


def describe_langchain(walk: Walk, value: Any, spot: Spot) -> None:
    """An object whose class is, or derives from, one of LangChain's or LangGraph's."""
    cls = type(value)
    held = walk.watch.attributes(value)
    if has_base(cls, "lang", *_STATEFUL, *_OPERATIONAL):
        kind = next(name for name in _STATEFUL + _OPERATIONAL if has_base(cls, "lang", name))
        walk.opaque(spot, kind, f"is a {name_of(cls)}, whose contents are not compared")
        return
    if only_retries(value):
        return
    if is_a(value, BaseTool):
        describe_tool(walk, value, spot)
        return
    if has_base(cls, "langchain", "AgentMiddleware"):  # Each of its hooks and tools leads to it.
        shared = walk.share(spot.but(name=name_of(cls)), id(value), value)
        if shared is None:
            return
        walk.adopt(value)
        spot = shared.but(only_offers_tools=True)
    if has_base(cls, "langgraph", "RemoteGraph"):
        _describe_remote_graph(walk, held, spot)
    elif structure.is_tool_node(value):
        describe_tool_node(walk, value, spot)
    elif is_a(value, RunnableBindingBase):
        _describe_binding(walk, held, spot)
    elif is_a(value, RunnableSequence):
        first, middle, last = (walk.watch.item(held, key) for key in ("first", "middle", "last"))
        describe_steps(walk, [first, *walk.watch.elements(middle), last], spot)
    elif is_a(value, RunnableLambda):
        describe_steps(walk, [held[key] for key in ("func", "afunc") if held.get(key)], spot)
    else:
        _describe_settings(walk, value, spot)
    if walk.owns_class(cls):
        describe_methods(walk, value, spot.child("methods"))


def _describe_remote_graph(walk: Walk, held: dict[str, Any], spot: Spot) -> None:
    walk.opaque(spot, "RemoteGraph", "is a RemoteGraph, whose code is not compared")
    at = spot.attribute("assistant_id", Role.READ).but(is_fixed=True)
    walk.value(walk.watch.item(held, "assistant_id"), at)
    at.item.sight = Sight.LIBRARY_DATA


def describe_steps(walk: Walk, steps: list[Any], spot: Spot) -> None:
    """The steps of a chain, or the sync and async forms of one function."""
    for index, step in enumerate(steps):
        if callable(step) and not is_a(step, BaseLanguageModel):
            walk.adopt(step)
        at = spot if len(steps) == 1 else spot.child(index, f".{_step_name(step, index)}")
        walk.value(step, at.but(role=Role.CALL, depth=spot.depth + 1))


def _step_name(step: Any, index: int) -> str:
    while is_a(step, RunnableBindingBase):
        step = vars(step)["bound"]
    if is_a(step, BaseLanguageModel):
        return "model"
    return "prompt" if is_a(step, BasePromptTemplate) else f"step{index + 1}"


def _describe_binding(walk: Walk, held: dict[str, Any], spot: Spot) -> None:
    """Retries and tracing leave the bound runnable where it would be without them."""
    walk.value(walk.watch.item(held, "bound"), spot.but(depth=spot.depth + 1))
    bound = spot.child("bound").but(kind="model", role=Role.READ, only_offers_tools=True)
    configurable = walk.watch.item(walk.watch.item(held, "config"), "configurable")
    for source in (walk.watch.item(held, "kwargs"), configurable):
        for key, item in entries_of(walk, source) if type(source) is dict else ():
            if key == "tools" and type(item) is list:
                describe_bound_tools(walk, item, bound.attribute(key).but(kind="tool"))
            elif not key.startswith("ls_") and not OPERATIONAL.fullmatch(key):
                role = Role.OFFER if is_a(item, type) else None
                walk.setting(key, item, bound.attribute(key, role))


def _describe_settings(walk: Walk, value: Any, spot: Spot) -> None:
    """A model, a retriever or another of LangChain's objects: its class and what it was given."""
    cls = type(value)
    library = next(b for b in bases_of(cls) if not walk.owns_class(b) and not _is_made_up(b))
    spot = spot.but(role=Role.READ)
    # The package is left out, since integrations move from one package to another.
    if is_a(value, BaseLanguageModel) or has_base(cls, "langchain", "Embeddings"):
        spot = spot.but(kind="model", name=spot.name or "model")
        walk.add(spot, name_of(library))
    else:
        facts = [Fact.RETRIEVER] if has_base(cls, "langchain", "BaseRetriever") else []
        walk.label(spot, name_of(library), *facts)
        if "tools" in walk.watch.attributes(value):
            walk.words.add(RUNS_TOOLS)
    for key in _configurable_keys(value, walk.watch.attributes(value)):
        walk.reach.ambient.append(Occurrence(Chain("ambient", "configurable", (Step("key", key),))))
    if is_pydantic(cls):
        idle = ("id",) if is_a(value, BaseMessage) or name_of(cls) == "Document" else ("name",)
        describe_fields(walk, value, spot, idle)
    else:
        describe_constructor_arguments(walk, value, spot)


def _is_made_up(cls: type) -> bool:
    """Whether a decorator built this middleware class, and named it after the user's function."""
    home = attributes_of(sys.modules.get(module_of(cls)))
    return name_of(cls) not in home and has_base(cls, "langchain", "AgentMiddleware")


def _configurable_keys(value: Any, held: dict[str, Any]) -> list[str]:
    """`configurable_fields` and `init_chat_model` name `configurable` keys on the user's behalf."""
    if has_base(type(value), "langchain_core", "DynamicRunnable"):
        return [field.id for field in (held.get("fields") or {"": held["which"]}).values()]
    if name_of(type(value)) != "_ConfigurableModel":
        return []
    names = held.get("_configurable_fields")
    prefix = held.get("_config_prefix", "")
    return [prefix + name for name in (names if type(names) is list else _ANY_MODEL_FIELDS)]
