"""Telling which jobs are bound to come out alike, so that one replay serves them all."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from ..capture import Capture
from ..compare import mentions
from ..runs.trace.digests import canonical, digest, message_ids
from ..validation.snapshots import Current, shown
from .jobs import PastRun, PastTask, ReplayJob

# Code that names one of these may tell one thread, or one moment, from another.
_TELLING = """arrow config configurable datetime execution_info get_config metadata now pendulum
    thread_id time today""".split()  # noqa: SIM905


def sharing_key(job: ReplayJob, current: Current) -> bytes | None:
    """A digest of all that a job's finding depends on, or None if that is the job's alone."""
    nodes = {shown(path): node for path, node in current.captures.nodes.items()}
    for name in job.replayed_nodes:
        if name not in nodes or _tells(nodes[name].body) or _tells(nodes[name].routes):
            return None
    facts = [job.node, job.is_async, job.context, job.config.get("recursion_limit"), _run(job.run)]
    form = canonical(facts, message_ids(facts))
    return digest(form.data) if form.exact else None


@lru_cache(maxsize=1_024)
def _tells(code: Capture) -> bool:
    return any(mentions(code, word) for word in _TELLING)


def _run(run: PastRun) -> list[Any]:
    start: list[Any] = []
    if run.start:
        saved = run.start.saved
        start = [saved.checkpoint["channel_values"], saved.metadata.get("step")]
        start += [saved.pending_writes, run.start.deltas, list(run.start.transcripts.values())]
    steps = [[list(map(_task, step.tasks)), step.state_after] for step in run.steps]
    return [run.position, start, run.given, steps]


def _task(task: PastTask) -> list[Any]:
    """All of a task but when it ran."""
    fields = {**vars(task), "calls": list(map(_task, task.calls))}
    fields["subgraphs"] = list(map(_run, task.subgraphs))
    if task.trace:
        questions = [question.digest for question in task.trace.questions]
        fields["trace"] = {**vars(task.trace), "span": None, "questions": questions}
    return list(fields.values())
