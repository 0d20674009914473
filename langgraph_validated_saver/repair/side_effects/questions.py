"""The nodes that both ask and act.

A node such as `if interrupt("Pay?"): pay()` may run again if it asks again first, because a new
"yes" is the licence to pay again. That has to be known before it runs, so it is read from the code.
"""

from __future__ import annotations

from collections.abc import Collection
from functools import cache

from ...capture import NodeCapture
from ..changes import NodeChanges
from ..history import RecordedTask
from ..node_names import is_review_gate
from .question_code import QuestionBehavior, behavior_of

WITHOUT_ASKING = "it would run again, and might now act without asking"


class QuestionAnalysis:
    """What each node's code does around its question, as it ran and as it is now."""

    def __init__(self, changes: NodeChanges) -> None:
        self._changes = changes
        self._analyse = cache(behavior_of)

    # The code as it ran

    def acted_on_answer(self, task: RecordedTask) -> bool:
        """Whether a finished task may have done more with its answer than return it."""
        if task.result is None or not task.was_answered:
            return False
        return any(old.may_act for old in self._as_it_ran(task.name, task.is_answered_inside))

    def may_have_acted_on_answer(self, name: str) -> bool:
        """The same for a node whose tasks are not stored, so that only its code can tell."""
        asks_inside = bool(self._inner_askers(name))
        return any(old.may_ask and old.may_act for old in self._as_it_ran(name, asks_inside))

    def _as_it_ran(self, name: str, asks_inside: bool) -> list[QuestionBehavior]:
        if self._is_harmless(name):
            return []
        old_captures = self._changes.old_captures.get(name)
        if not old_captures:
            return [self.behavior(name, asks_inside)]
        return [self._behavior_of(node, asks_inside) for node in old_captures]

    # The code at hand

    def behavior(
        self, name: str, asks_inside: bool = False, tools: Collection[str] = ()
    ) -> QuestionBehavior:
        """What the node does around its question.

        Args:
            asks_inside: Whether its call of a subgraph or a `@task` is the question.
            tools: The tools that it has been told to run, if that is known.
        """
        node = self._changes.nodes.get(name)
        if node is None:
            return QuestionBehavior()
        return self._behavior_of(node, asks_inside, frozenset(tools))

    def is_sure_to_ask(self, name: str, recorded: RecordedTask | None) -> bool:
        """Whether every way through the node meets a question.

        Whether a subgraph gets to its question is known only when it runs, and is checked then.

        Args:
            recorded: The task that it would replace, which shows where the question was.
        """
        if recorded is not None:
            asks_inside = recorded.is_answered_inside
            answered = (call for call in recorded.calls if call.was_answered)
            calls_ask = all(self.is_sure_to_ask(call.name, call) for call in answered)
        else:
            inner = self._inner_askers(name)
            asks_inside = bool(inner)
            has_subgraph = self._changes.graph_at(f"{name}/") is not None
            calls_ask = has_subgraph or all(self.behavior(path).is_sure_to_ask for path in inner)
        return calls_ask and self.behavior(name, asks_inside).is_sure_to_ask

    def would_repeat_unasked(self, task: RecordedTask) -> bool:
        """Whether to run the task again could repeat what it did, with no new question."""
        return self.acted_on_answer(task) and not self.is_sure_to_ask(task.name, task)

    def may_act_unasked(self, name: str, is_call: bool, tools: Collection[str] = ()) -> bool:
        """Whether to run a waiting node for its question could carry out its work instead."""
        if self._is_harmless(name):
            return False
        behavior = self.behavior(name, tools=tools)
        if behavior.is_sure_to_ask:
            return False
        # A tool is its work, and the code around a call goes on as soon as that returns.
        return any((behavior.may_act, is_call, tools))

    def _behavior_of(
        self, node: NodeCapture, asks_inside: bool, tools: frozenset[str] = frozenset()
    ) -> QuestionBehavior:
        own = self._analyse(node.body, asks_inside, tools)
        routers = self._analyse(node.routes)
        # Where a router asks, the node's own code is on the way to the question.
        if routers.may_ask and not own.may_ask:
            return routers
        return own

    def _is_harmless(self, name: str) -> bool:
        declared = self._changes.declared(name, "side_effects")
        if declared is None:
            return is_review_gate(name)
        return not declared

    def _inner_askers(self, name: str) -> list[str]:
        inner = (path for path in self._changes.nodes if path.startswith(f"{name}/"))
        return [path for path in inner if self.behavior(path).may_ask]
