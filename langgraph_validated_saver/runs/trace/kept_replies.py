"""What a finished task's trace keeps of a model's reply by default, without `record=True`.

The rule is to keep nothing of the conversation that the state does not hold. Most nodes return
only a reply's text, and the rest of such a reply is token counts and the like. That rest is kept,
so that a proof can put the reply together again.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage

from ..._langgraph.names import Write
from .replies import pieces

# The fields of a reply's metadata whose text says nothing of the conversation.
_IMPERSONAL = re.compile(
    r"(^|_)(at|fingerprint|geo|id|model|name|object|provider|reason|status|tier|version)$"
)


def without_its_text(reply: Any, writes: Sequence[Write]) -> AIMessage | None:
    """The rest of a reply whose text alone is in the task's result. None for any other reply."""
    if not isinstance(reply, AIMessage) or not _is_only_text(reply):
        return None
    holds_the_text = False
    for piece in pieces(writes):
        if piece is reply:  # It will be found there whole.
            return None
        holds_the_text |= _is_same_text(piece, reply.content)
    return reply.model_copy(update={"content": ""}) if holds_the_text else None


def _is_same_text(piece: Any, content: Any) -> bool:
    """An output parser returns an equal string, and not the very one."""
    if isinstance(piece, str):
        return bool(piece == content)
    return piece is content


def _is_only_text(reply: AIMessage) -> bool:
    if reply.tool_calls or reply.invalid_tool_calls or any(reply.additional_kwargs.values()):
        return False
    return _is_impersonal(reply.response_metadata)


def _is_impersonal(metadata: Mapping[str, Any]) -> bool:
    """Whether it has only numbers and labels, and no citations, token lists or other text."""
    for name, value in metadata.items():
        if isinstance(value, Mapping):
            is_safe = _is_impersonal(value)
        elif isinstance(value, str):
            is_safe = _IMPERSONAL.search(name) is not None
        else:
            is_safe = isinstance(value, int | float)
        if value and not is_safe:
            return False
    return True
