"""Small graphs whose right result is known, and helpers to write to a saver directly."""

import operator
from typing import Annotated, Any, TypedDict

from langgraph.checkpoint.base import empty_checkpoint
from langgraph.graph import END, START, StateGraph
from langgraph.types import interrupt


class Ledger(TypedDict):
    done: int
    total: int
    entries: Annotated[list[str], operator.add]


class Box(TypedDict, total=False):
    value: Any
    answer: Any


def entry(side, number):
    return f"{side} {number}: " + "".join(str(n * n % 97) for n in range(number, number + 60))


def advance(state):
    return {"done": state["done"] + 1}


def debit(state):
    return {"entries": [entry("debit", state["done"])]}


def credit(state):
    return {"entries": [entry("credit", state["done"])]}


def next_round(state):
    return ["debit", "credit"] if state["done"] <= state["total"] else END


def ledger(saver):
    """Rounds of two parallel tasks. A lost or a repeated write shows in `entries`."""
    builder = StateGraph(Ledger).add_node(advance).add_node(debit).add_node(credit)
    builder.add_edge(START, "advance").add_edge(["debit", "credit"], "advance")
    builder.add_conditional_edges("advance", next_round, ["debit", "credit", END])
    return builder.compile(checkpointer=saver)


def opening(total):
    return {"done": 0, "total": total, "entries": []}


def balanced(total):
    """What a ledger of `total` rounds must end as."""
    entries = [entry(side, n) for n in range(1, total + 1) for side in ("credit", "debit")]
    return {"done": total + 1, "total": total, "entries": entries}


def thread(name="t", **more):
    return {"configurable": {"thread_id": name, **more}}


def complete(saver, name, total, **options):
    """Start the ledger on this thread, or go on from wherever it stopped."""
    given = None if saver.get_tuple(thread(name)) else opening(total)
    return ledger(saver).invoke(given, thread(name), **options)


async def acomplete(saver, name, total, **options):
    given = None if await saver.aget_tuple(thread(name)) else opening(total)
    return await ledger(saver).ainvoke(given, thread(name), **options)


def ask(state):
    return {"answer": interrupt(state["value"])}


def asking(saver):
    """Pauses with its input's `value` as the question."""
    return StateGraph(Box).add_node(ask).add_edge(START, "ask").compile(checkpointer=saver)


def checkpoint_of(saver, values):
    """A new checkpoint that holds `values`, each at a new version."""
    checkpoint = empty_checkpoint()
    checkpoint["channel_values"] = values
    checkpoint["channel_versions"] = {key: saver.get_next_version(None, None) for key in values}
    return checkpoint


def put(saver, name, values, metadata=None):
    """Store a checkpoint with no parent, and return its config."""
    checkpoint = checkpoint_of(saver, values)
    config = thread(name, checkpoint_ns="")
    return saver.put(config, checkpoint, metadata or {}, checkpoint["channel_versions"])


def values_of(saver, name="t"):
    return saver.get_tuple(thread(name)).checkpoint["channel_values"]
