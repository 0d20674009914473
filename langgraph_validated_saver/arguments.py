"""Checking what users pass to the saver's methods."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any

from langgraph.pregel import Pregel
from langgraph.types import Command

from .errors import UsageError
from .repair.rerun import Request
from .repair.stale_run import SAME_INPUT
from .repair.target import Target
from .runs.address import Address, address_of
from .runs.settings import Settings
from .storage.keys import thread_name
from .storage.store import Store
from .validation.in_advance import as_a_run_gets_it

_LONGEST_LEASE_SECONDS = 365 * 24 * 3600


def choice(name: str, value: Any, allowed: Sequence[str]) -> None:
    if value not in allowed:
        listed = ", ".join(f'"{one}"' for one in allowed)
        raise UsageError(f"{name} cannot be {value!r}. Use one of {listed}.")


def lease_term(seconds: Any) -> float:
    """Return `lease_seconds` as a number. A lease must end, or a dead worker would hold on."""
    if isinstance(seconds, timedelta):
        seconds = seconds.total_seconds()
    is_number = isinstance(seconds, int | float) and not isinstance(seconds, bool)
    if not is_number or not 0 < seconds <= _LONGEST_LEASE_SECONDS:
        raise UsageError(
            f"lease_seconds must be more than 0 and at most {_LONGEST_LEASE_SECONDS:,} (a year), "
            f"not {seconds!r:.80}. The default is 30. A run renews its lease, however long it is."
        )
    return float(seconds)


def names_in(name: str, value: Any) -> tuple[str, ...]:
    """One string counts as one name, and not as its letters."""
    found = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    if value is None:
        return ()
    if not all(isinstance(one, str) for one in found):
        raise UsageError(f'{name} takes names as strings, such as {name}=["planner"].')
    return found


def thread_names(thread_ids: Any) -> list[str]:
    many = isinstance(thread_ids, Iterable) and not isinstance(thread_ids, str)
    return [thread_name(one) for one in (thread_ids if many else [thread_ids])]


def compiled(graph: Any) -> Any:
    if isinstance(graph, Pregel):
        return graph
    if callable(getattr(graph, "compile", None)) and hasattr(graph, "add_node"):
        return graph.compile()
    raise UsageError(
        f"The graph cannot be a {type(graph).__name__}. Pass what builder.compile() returned."
    )


def repair_request(new_input: Any, allow: Any, force: bool = False) -> Request:
    if isinstance(new_input, Command):
        raise UsageError(
            "input= takes a run's input, and no Command. Repair the thread first, look at what it "
            "asks, and then pass the Command to graph.invoke."
        )
    return Request(SAME_INPUT if new_input is None else new_input, names_in("allow", allow), force)


def one_thread(
    store: Store, settings: Settings, serde: Any, graph: Any, config: Any, context: Any
) -> Target:
    if not isinstance(config, Mapping):
        raise UsageError(
            f"The config cannot be a {type(config).__name__}. "
            'Pass what you pass to invoke: {"configurable": {"thread_id": "…"}}.'
        )
    bound = (graph.config or {}).get("configurable", {})
    configurable = {**bound, **(config.get("configurable") or {})}
    if "thread_id" in config:  # LangGraph takes it at the top level too.
        configurable["thread_id"] = config["thread_id"]
    at = address_of({"configurable": configurable})
    # A subgraph's config names its thread as well as the root graph's does.
    at = Address(at.thread_id, "", None if at.ns else at.checkpoint_id)
    current = settings.checker.current(store, graph, as_a_run_gets_it(graph, context), configurable)
    config = {key: value for key, value in config.items() if key != "thread_id"}
    config["configurable"] = configurable
    return Target(store, settings, serde, current, at, config, context)
