"""Telling from a stored task id which node it was. A saver's listing does not say."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import NamedTuple

from langgraph._internal._constants import PULL, PUSH
from langgraph.checkpoint.base import Checkpoint
from langgraph.constants import START
from langgraph.pregel._algo import _uuid5_str, _xxhash_str, task_path_str

from . import names


class KnownTask(NamedTuple):
    node: str
    path: str


def pulled(node: str) -> KnownTask:
    return KnownTask(node, task_path_str((PULL, node)))


def possible_tasks(
    checkpoint: Checkpoint, ns: str, step: int, joins: Collection[str], nodes: Collection[str]
) -> dict[str, KnownTask]:
    """The ids that tasks of this checkpoint can have, given the joins and nodes seen in its thread.

    An id covers all of a node's triggers, so one with a join that was never reached is missed.
    """
    try:
        seed = bytes.fromhex(checkpoint["id"].replace("-", ""))
    except ValueError:
        return {}
    digest = _xxhash_str if checkpoint.get("v", 2) > 1 else _uuid5_str
    values = checkpoint["channel_values"]

    def tasks() -> Iterator[tuple[KnownTask, tuple[str, ...]]]:
        for index, send in enumerate(names.sends_in(values.get(names.SENDS))):
            yield KnownTask(send.node, task_path_str((PUSH, index, False))), (PUSH, str(index))
        for node in names.waiting_nodes(values):
            own = [join for join in joins if names.join_ends(join)[1] == node]
            yield pulled(node), (PULL, names.BRANCH + node)
            yield pulled(node), (PULL, *sorted([names.BRANCH + node, *own]))
        if START in values:  # It triggers the node of that name, or else an entrypoint.
            yield from ((pulled(node), (PULL, START)) for node in (START, *nodes))

    def id_of(node: str, rest: tuple[str, ...]) -> str:
        place = names.task_namespace(ns, node, "")[:-1]
        return digest(seed, place, str(step), node, *rest)

    return {id_of(task.node, rest): task for task, rest in tasks()}
