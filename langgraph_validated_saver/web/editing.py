"""Correcting the state of a thread that waits at a breakpoint, one key at a time."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from langgraph.channels import BinaryOperatorAggregate, LastValue
from langgraph.channels.delta import DeltaChannel
from langgraph.constants import START
from langgraph.errors import InvalidUpdateError
from langgraph.types import Command, Overwrite, StateSnapshot
from pydantic import PydanticUserError, TypeAdapter, ValidationError

from .. import Question, TimelineEntry, UsageError
from .._langgraph.routing import has_routers
from .._langgraph.schemas import expected_type
from ..views.app import App
from ..views.formatting import plain
from ..views.state import keyed
from .forms import Filled, FormError, FormField


@dataclass(frozen=True)
class PausedState:
    """The state of the graph or subgraph that has stopped at a breakpoint.

    Attributes:
        app: The app.
        question: The breakpoint.
        graph: The graph or subgraph that it is in.
        snapshot: That graph's state.
    """

    app: App
    question: Question
    graph: Any
    snapshot: StateSnapshot

    @classmethod
    def at(cls, app: App, question: Question) -> PausedState | None:
        """None if the breakpoint is in a subgraph that runs several times, or is hidden."""
        graph = app.graph
        snapshot = graph.get_state(app.config(question.thread_id), subgraphs=True)
        for node in question.node.split("/")[:-1]:
            inner = [task.state for task in snapshot.tasks if task.name == node]
            graph = dict(graph.get_subgraphs()).get(node)
            if graph is None or len(inner) != 1 or not isinstance(inner[0], StateSnapshot):
                return None
            snapshot = inner[0]
        return cls(app, question, graph, snapshot)

    @property
    def checkpoint_id(self) -> str:
        """A correction names it, so that it cannot change a state that was not shown."""
        return str(self.snapshot.config["configurable"]["checkpoint_id"])

    @cached_property
    def values(self) -> dict[str, Any]:
        """The state as plain data."""
        return keyed(plain(self.snapshot.values))

    def sections(self) -> dict[str, list[str]]:
        """The state's keys by heading. What the last step wrote is what is up for review."""
        results = [entry for entry in self._steps_so_far if entry.kind == "ran"]
        last = [entry for entry in results if entry.step == results[-1].step]
        written = {key for entry in last for key in entry.detail}
        latest = [key for key in self.values if key in written]
        if not latest:
            return {"State": list(self.values)}
        nodes = ", ".join(dict.fromkeys(entry.node for entry in last))
        rest = [key for key in self.values if key not in written]
        return {f"Just written by {nodes}": latest, "The rest of the state": rest}

    def fields(self) -> dict[str, FormField]:
        """A field for each key whose value comes back unchanged from its JSON form."""
        fields = {}
        for index, (key, data) in enumerate(self.values.items()):
            channel = self.graph.channels.get(key)
            if not isinstance(channel, LastValue | BinaryOperatorAggregate | DeltaChannel):
                continue
            with suppress(ValueError):  # Also raised by comparing arrays.
                if self._typed(key, data) == self.snapshot.values[key]:
                    fields[key] = FormField.holding(f"key{index}", key, data)
        return fields

    def correct(self, key: str, filled: Filled) -> None:
        """Replace one key's value with what was entered. The thread stays paused."""
        field = self.fields().get(key)
        if field is None:
            raise FormError(f"{key} cannot be corrected from this page.")
        value = self._typed(key, field.read(filled))
        if not isinstance(self.graph.channels[key], LastValue):
            value = Overwrite(value)  # Or its reducer would add it to the old value.
        last_nodes = self._last_nodes()
        update: Command[Any] = Command(update={key: value}, goto=self._nodes_to_keep(last_nodes))
        config = self.app.config(self.question.thread_id)
        namespace = self.snapshot.config["configurable"].get("checkpoint_ns", "")
        config["configurable"]["checkpoint_ns"] = namespace
        try:
            self.app.graph.update_state(config, update, as_node=last_nodes[0])
        except InvalidUpdateError as error:
            raise UsageError(f"LangGraph refused the correction: {error}") from error

    def _typed(self, key: str, data: Any) -> Any:
        """Plain data as the type that the state declares, such as a model or a message."""
        declared, _ = expected_type(self.graph, key)
        try:
            return TypeAdapter(declared).validate_python(data)
        except ValidationError as error:
            problem = error.errors()[0]
            place = ".".join(map(str, (key, *problem["loc"])))
            raise FormError(f"{place}: {problem['msg']}.") from None
        except PydanticUserError:  # A type that pydantic cannot check, such as typing.TypedDict.
            return data

    def _last_nodes(self) -> list[str]:
        """The nodes of the step before the breakpoint. A correction is made in the name of one."""
        entries = self._steps_so_far
        last = [entry for entry in entries if entry.checkpoint_id == entries[-1].checkpoint_id]
        nodes = [entry.node.rpartition("/")[2] for entry in last]
        return [node for node in nodes if node in self.graph.nodes] or [START]

    @cached_property
    def _steps_so_far(self) -> list[TimelineEntry]:
        """The results and edits of this run, in the graph that the breakpoint is in."""
        level = self.question.node.rpartition("/")[0]
        return [
            entry
            for entry in self.app.saver.timeline(self.question.thread_id).entries
            if entry.in_run and entry.kind in ("ran", "edit")
            if entry.node.rpartition("/")[0] == level
        ]

    def _nodes_to_keep(self, last_nodes: list[str]) -> list[str]:
        """The waiting nodes that `update_state` would drop, since it follows one node's edges."""
        if len(last_nodes) == 1 and has_routers(self.graph.nodes[last_nodes[0]]):
            return []  # The router chooses again, from the corrected state.
        if any(len(task.path) > 2 for task in self.snapshot.tasks):
            raise UsageError(
                "A correction would drop the Sends that wait here. Correct the state from "
                "Python, with update_state and a Command that sends them again."
            )
        return list(self.snapshot.next)
