"""The nodes that both ask and act. A new question is the only licence to repeat one."""

from __future__ import annotations

from collections.abc import Collection
from functools import cache

from ...capture.model import NodePrint
from ..changes import NodeChanges, is_review_gate
from ..history import RecordedTask
from .source import QuestionBehavior, conduct_of

WITHOUT_ASKING = "it may have acted on its answer, and is not sure to ask again"


class QuestionAnalysis:
    def __init__(self, verdict: NodeChanges) -> None:
        self._verdict = verdict
        self._conduct = cache(conduct_of)

    def acted_on_answer(self, task: RecordedTask) -> bool:
        """Whether a finished task may have done more with its answer than return it."""
        if not (task.result and task.was_answered):
            return False
        then = self._as_it_ran(task.name, task.is_answered_inside)
        return any(conduct.may_act for conduct in then)

    def acted_off_record(self, name: str) -> bool:
        """The same for a node whose tasks are not stored, so that only its code tells."""
        then = self._as_it_ran(name, bool(self._inner_askers(name)))
        return any(conduct.may_ask and conduct.may_act for conduct in then)

    def would_repeat_unasked(self, task: RecordedTask) -> bool:
        return self.acted_on_answer(task) and not self.is_sure_to_ask(task.name, task)

    def is_sure_to_ask(self, name: str, past: RecordedTask | None) -> bool:
        """Whether a subgraph gets to its question is known only when it runs."""
        if past:
            calls = (call for call in past.calls if call.was_answered)
            in_calls = all(self.is_sure_to_ask(call.name, call) for call in calls)
            return in_calls and self.now(name, past.is_answered_inside).is_sure_to_ask
        inner, has_subgraph = (
            self._inner_askers(name),
            f"{name}/" in self._verdict.current.prints.levels,
        )
        in_calls = has_subgraph or all(self.now(path).is_sure_to_ask for path in inner)
        return in_calls and self.now(name, bool(inner)).is_sure_to_ask

    def may_act_unasked(self, name: str, is_call: bool, tools: Collection[str] = ()) -> bool:
        """Whether to run a waiting node for its question could carry out its work instead."""
        if self._is_harmless(name):
            return False
        conduct = self.now(name, tools=frozenset(tools))
        # A tool is its work, and the code around a call goes on as soon as that returns.
        return (conduct.may_act or is_call or bool(tools)) and not conduct.is_sure_to_ask

    def now(
        self, name: str, inside: bool = False, tools: frozenset[str] = frozenset()
    ) -> QuestionBehavior:
        node = self._verdict.nodes.get(name)
        return self._of(node, inside, tools) if node else QuestionBehavior()

    def _as_it_ran(self, name: str, inside: bool) -> list[QuestionBehavior]:
        if self._is_harmless(name):
            return []
        prints = self._verdict.old_prints.get(name, ())
        return [self._of(node, inside) for node in prints] or [self.now(name, inside)]

    def _of(
        self, node: NodePrint, inside: bool, tools: frozenset[str] = frozenset()
    ) -> QuestionBehavior:
        """Where a router asks, the node's own code is on the way to the question."""
        own, routers = self._conduct(node.body, inside, tools), self._conduct(node.routes)
        return routers if routers.may_ask and not own.may_ask else own

    def _is_harmless(self, name: str) -> bool:
        declared = self._verdict.current.declared(name, "side_effects")
        return is_review_gate(name) if declared is None else not declared

    def _inner_askers(self, name: str) -> list[str]:
        inner = (path for path in self._verdict.nodes if path.startswith(f"{name}/"))
        return [path for path in inner if self.now(path).may_ask]
