"""Which of a node's models, tools and retrievers are what they were.

The same request gets the same reply only from the same callee. A tool's new body or a retriever's
new index leaves the request as it was, so such a callee has to run again.
"""

from __future__ import annotations

from ..validation.differences import Comparison
from ..validation.snapshots import NodeForm
from .jobs import Unchanged


def unchanged_callees(then: NodeForm, now: NodeForm, how: Comparison) -> Unchanged:
    """The callees whose recorded replies still hold."""
    if how.of_forms(then, now):
        return Unchanged()
    return Unchanged(frozenset(), models=True, retrievers=True)
