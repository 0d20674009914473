"""What a question asks, including the two forms that LangChain's review middleware gives it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .formatting import as_text, brief, plain

if TYPE_CHECKING:
    from .. import Question

DECISIONS = ("approve", "edit", "reject", "respond")
# The keys under which apps usually put the words of a question.
_HEADLINE_KEYS = ("question", "prompt", "message", "title", "description")


@dataclass(frozen=True)
class ToolCall:
    """A call that `HumanInTheLoopMiddleware` holds for review."""

    name: str
    args: dict[str, Any]
    description: str
    # Those of `DECISIONS` that the reviewer may make.
    decisions: tuple[str, ...]


@dataclass(frozen=True)
class ToolReview:
    """A question of the review middleware.

    Attributes:
        calls: The calls to decide on.
        is_batch: Whether the answer is `{"decisions": [...]}`, and not one bare decision.
    """

    calls: list[ToolCall]
    is_batch: bool


def tool_review(value: Any, response_schema: dict[str, Any] | None = None) -> ToolReview | None:
    """The review that a question asks for, or None if it is of any other form."""
    match plain(value):
        case {"action_requests": [*requests], "review_configs": [*configs], **rest} if not rest:
            calls = list(map(_batched_call, requests, configs))
            known = [call for call in calls if call is not None]
            if known and len(known) == len(requests):
                return ToolReview(known, is_batch=True)
        case {"type": "tool_approval", "name": str(name), "args": dict(args), **rest}:
            decisions = _decisions_in(response_schema or {})
            return ToolReview([_call(name, args, rest, decisions)], is_batch=False)
    return None


def _batched_call(request: Any, config: Any) -> ToolCall | None:
    match request, config:
        case {"name": str(name), "args": dict(args), **rest}, {"allowed_decisions": [*allowed]}:
            return _call(name, args, rest, allowed)
    return None


def _call(name: str, args: dict[str, Any], rest: dict[Any, Any], allowed: list[Any]) -> ToolCall:
    # The middleware's own description repeats the name and the arguments.
    description = as_text(rest.get("description", ""))
    description = description.removesuffix(f"\n\nTool: {name}\nArgs: {args}")
    return ToolCall(name, args, description, tuple(one for one in DECISIONS if one in allowed))


def _decisions_in(schema: dict[str, Any]) -> list[str]:
    """The decisions that the schema of a single call's answer allows."""
    match schema:
        case {"discriminator": {"mapping": dict(kinds)}}:
            return list(kinds)
        case {"properties": {"type": {"const": str(kind)}}}:
            return [kind]
    return list(DECISIONS)


def headline(question: Question, width: int = 80) -> str:
    """The question on one line, for a list."""
    if question.is_breakpoint:
        return f"Paused before {question.node}"
    return brief(" ".join(in_words(question.value).split()), width)


def in_words(value: Any) -> str:
    """What a question asks, with its long parts cut short."""
    review = tool_review(value)
    if review:
        return "; ".join(f"{call.name}({_pairs(call.args, '=')})" for call in review.calls)
    data = plain(value)
    if not isinstance(data, dict) or not data:
        return as_text(data)
    for key in _HEADLINE_KEYS:
        if isinstance(data.get(key), str):
            return f"{data.pop(key)} {_pairs(data, ': ')}"
    return _pairs(data, ": ")


def _pairs(values: dict[str, Any], between: str) -> str:
    return ", ".join(f"{key}{between}{brief(item, 60)}" for key, item in values.items())
