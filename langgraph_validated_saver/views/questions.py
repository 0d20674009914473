"""What a question asks, including the two forms that LangChain's review middleware gives it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from .. import Answer, Question
from .formatting import as_text, brief, plain

DECISIONS = ("approve", "edit", "reject", "respond")
# The keys under which apps usually put the words of a question.
_TITLE_KEYS = ("question", "prompt", "message", "title", "description")


@dataclass(frozen=True)
class HeldCall:
    """A call that `HumanInTheLoopMiddleware` holds for review.

    Attributes:
        name: The tool.
        args: The arguments that the model gave it.
        description: What the app tells the reviewer about the call.
        decisions: Those of `DECISIONS` that the reviewer may make.
    """

    name: str
    args: dict[str, Any]
    description: str
    decisions: tuple[str, ...]

    def allows(self, decision: Any) -> bool:
        """Whether this is a complete decision, of a kind that the reviewer may make."""
        match decision:
            case (
                {"type": "approve" | "reject"}
                | {"type": "edit", "edited_action": {"name": str(), "args": dict()}}
                | {"type": "respond", "message": str()}
            ):
                return decision["type"] in self.decisions
        return False

    def examples(self) -> list[dict[str, Any]]:
        """One decision of each kind that the reviewer may make."""
        details: dict[str, dict[str, Any]] = {
            "approve": {},
            "edit": {"edited_action": {"name": self.name, "args": self.args}},
            "reject": {"message": "Why not."},
            "respond": {"message": "The reply, in the tool's place."},
        }
        return [{"type": kind, **details[kind]} for kind in self.decisions]


@dataclass(frozen=True)
class ToolReview:
    """A question of the review middleware.

    Attributes:
        calls: The calls to decide on.
        is_batch: Whether the answer is `{"decisions": [...]}`, and not one bare decision.
    """

    calls: list[HeldCall]
    is_batch: bool

    def fits(self, answer: Any) -> bool:
        """Whether the answer holds one allowed decision for each call."""
        decisions: Any = [answer]
        if self.is_batch:
            decisions = answer.get("decisions") if isinstance(answer, dict) else []
        if not isinstance(decisions, list) or len(decisions) != len(self.calls):
            return False
        return all(map(HeldCall.allows, self.calls, decisions))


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


def _batched_call(request: Any, config: Any) -> HeldCall | None:
    match request, config:
        case {"name": str(name), "args": dict(args), **rest}, {"allowed_decisions": [*allowed]}:
            return _call(name, args, rest, allowed)
    return None


def _call(name: str, args: dict[str, Any], rest: dict[Any, Any], allowed: list[Any]) -> HeldCall:
    # The middleware's own description repeats the name and the arguments.
    description = as_text(rest.get("description", ""))
    description = description.removesuffix(f"\n\nTool: {name}\nArgs: {args}")
    return HeldCall(name, args, description, tuple(one for one in DECISIONS if one in allowed))


def _decisions_in(schema: dict[str, Any]) -> list[str]:
    """The decisions that the schema of a single call's answer allows."""
    match schema:
        case {"discriminator": {"mapping": dict(kinds)}}:
            return list(kinds)
        case {"properties": {"type": {"const": str(kind)}}}:
            return [kind]
    return list(DECISIONS)


class Summary(NamedTuple):
    """A question for a list: its own words, and the values beside them, with long ones cut."""

    title: str
    details: str = ""


def summary(question: Question) -> Summary:
    """What an open question or a breakpoint is about."""
    if question.is_breakpoint:
        return Summary(f"Paused before {question.node}")
    return _summary_of(question.value)


def headline(question: Question, width: int = 80) -> str:
    """The question on one line of at most `width` characters."""
    return brief(" ".join(" ".join(summary(question)).split()), width)


def in_words(value: Any) -> str:
    """What a question with this value asks, with its long parts cut short."""
    return " ".join(filter(None, _summary_of(value)))


def split_title(data: Any) -> tuple[str | None, Any]:
    """The words of a question that is a dictionary, if it has any, and the rest of it."""
    if isinstance(data, dict):
        for key in _TITLE_KEYS:
            if isinstance(data.get(key), str):
                return data[key], {name: item for name, item in data.items() if name != key}
    return None, data


def _summary_of(value: Any) -> Summary:
    review = tool_review(value)
    if review:
        return Summary("; ".join(_call_in_words(call.name, call.args) for call in review.calls))
    title, rest = split_title(plain(value))
    if title is not None:
        return Summary(title, _pairs(rest, ": "))
    if rest and isinstance(rest, dict):
        return Summary(_pairs(rest, ": "))
    return Summary(as_text(rest))


def answer_in_words(answer: Answer) -> str:
    """What was answered. The decisions of a tool review are told as such."""
    if answer.is_breakpoint:
        return "passed the breakpoint"
    data = plain(answer.answer)
    if tool_review(answer.question) is None:
        return as_text(data)
    match data:
        case {"decisions": [*decisions], **rest} if not rest:
            return "; ".join(map(_decision_in_words, decisions))
    return _decision_in_words(data)


def _decision_in_words(decision: Any) -> str:
    match decision:
        case {"type": "edit", "edited_action": {"name": str(name), "args": dict(args)}}:
            return f"edit: {name}({as_text(args)})"
        case {"type": str(kind), "message": str(message)}:
            return f"{kind}: {message}"
        case {"type": str(kind), **rest} if not rest:
            return kind
    return as_text(decision)


def _call_in_words(name: str, args: dict[str, Any]) -> str:
    return f"{name}({_pairs(args, '=')})"


def _pairs(values: dict[str, Any], between: str) -> str:
    return ", ".join(f"{key}{between}{brief(item, 60)}" for key, item in values.items())
