"""The form for each kind of question, and the answer that a filled form stands for."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

from .. import Question, UsageError
from ..views.formatting import JSON_HINT, as_text, from_json, printable_lines
from ..views.questions import HeldCall, ToolReview, tool_review

Filled = Mapping[str, str]
Kind = Literal["text", "integer", "number", "choice", "json"]

_KINDS: dict[str, Kind] = {"string": "text", "integer": "integer", "number": "number"}
_MAX_REFERENCES = 20


class FormError(UsageError):
    """What was typed into a form is not a value of the kind that it asks for."""


@dataclass(frozen=True)
class FormField:
    """One input of a form.

    Attributes:
        name: Its name in the request. It is made up, since users' keys can hold anything.
        label: What the person sees.
        kind: How its text is read.
        text: What it holds at first. For a choice, the position of the chosen one.
        choices: The values of a choice.
        is_required: Whether it may be left empty.
        hint: A sentence under the label.
        minimum: The least that a number may be.
        maximum: The most that a number may be.
    """

    name: str
    label: str
    kind: Kind
    text: str = ""
    choices: tuple[Any, ...] = ()
    is_required: bool = False
    hint: str = ""
    minimum: float | None = None
    maximum: float | None = None

    @classmethod
    def holding(cls, name: str, label: str, value: Any) -> FormField:
        """A field with some plain data in it, which reads back the same if it is left alone."""
        if isinstance(value, bool):
            return cls(name, label, "choice", str(int(not value)), (True, False), is_required=True)
        if isinstance(value, int | float):
            return cls(name, label, "number", json.dumps(value), is_required=True)
        # A browser would change the control characters in plain text.
        if isinstance(value, str) and printable_lines(value) == value:
            return cls(name, label, "text", value)
        return cls(name, label, "json", _json_text(value), is_required=True)

    @property
    def options(self) -> list[str]:
        """The labels of the choices."""
        return [_choice_label(choice) for choice in self.choices]

    @property
    def bounds(self) -> str:
        """The range of a number, in words."""
        if self.minimum is None:
            return "" if self.maximum is None else f"at most {self.maximum}"
        if self.maximum is None:
            return f"at least {self.minimum}"
        return f"{self.minimum} to {self.maximum}"

    def is_empty(self, filled: Filled) -> bool:
        """Whether nothing but spaces was entered."""
        return not filled.get(self.name, "").strip()

    def read(self, filled: Filled) -> Any:
        """The value that was entered.

        Raises:
            FormError: It is missing, or of the wrong kind.
        """
        if self.is_required and self.is_empty(filled):
            raise FormError(f"{self.label} is required.")
        text = filled.get(self.name, "").replace("\r\n", "\n")  # As browsers send line breaks.
        if self.kind == "text":
            return text
        if self.kind == "choice":
            if text not in map(str, range(len(self.choices))):
                raise FormError(f"Choose one of the values of {self.label}.")
            return self.choices[int(text)]
        if self.kind == "json":
            return self._json(text)
        return self._number(text)

    def _json(self, text: str) -> Any:
        try:
            return from_json(text)
        except ValueError as error:
            raise FormError(f"{self.label} is not JSON: {error}. {JSON_HINT}") from None

    def _number(self, text: str) -> int | float:
        number = _as_number(text)
        if self.kind == "integer" and not isinstance(number, int):
            raise FormError(f"{self.label} must be a whole number, in digits alone, such as 1200.")
        if number is None:
            raise FormError(f"{self.label} must be a number with no comma or unit, such as 1200.5.")
        if self.minimum is not None and number < self.minimum:
            raise FormError(f"{self.label} must be at least {self.minimum}.")
        if self.maximum is not None and number > self.maximum:
            raise FormError(f"{self.label} must be at most {self.maximum}.")
        return number


def _as_number(text: str) -> int | float | None:
    """None also for "1,200", which is 1.2 in some countries."""
    for kind in (int, float):
        with suppress(ValueError, OverflowError):
            if math.isfinite(number := kind(text)):
                return number
    return None


def _json_text(value: Any) -> str:
    text = json.dumps(value, indent=2, ensure_ascii=False)
    if printable_lines(text) != text:
        return json.dumps(value, indent=2)
    return text


def _choice_label(choice: Any) -> str:
    if isinstance(choice, bool):
        return "Yes" if choice else "No"
    return as_text(choice)


class BreakpointForm:
    """One button, which lets the run go on."""

    template: ClassVar[str] = "breakpoint"

    def read(self, filled: Filled) -> Any:
        return True


class FreeForm:
    """For a question that says nothing of its answer: yes, no, text or JSON."""

    template: ClassVar[str] = "free"
    text = FormField("text", "Answer in words", "text", is_required=True)
    json = FormField("json", "Answer as JSON", "json", is_required=True)

    def read(self, filled: Filled) -> Any:
        match filled.get("as"):
            case "yes":
                return True
            case "no":
                return False
            case "text":
                return self.text.read(filled)
            case "json":
                return self.json.read(filled)
        raise FormError("Choose Yes or No, or write an answer.")


class SchemaForm:
    """A field for each property of a `response_schema`, or one for a schema that has none."""

    template: ClassVar[str] = "schema"

    def __init__(self, schema: dict[str, Any]) -> None:
        self._root = schema
        schema = self._resolved(schema)
        self.hint = str(schema.get("description", ""))
        properties = schema.get("properties")
        self._required = schema.get("required", ())
        self._is_object = isinstance(properties, dict) and bool(properties)
        if not self._is_object:
            self.fields = {"": _field_for("answer", "Answer", schema, is_required=True)}
            return
        self.fields = {
            key: self._property(f"field{index}", key, part)
            for index, (key, part) in enumerate(schema["properties"].items())
        }

    def read(self, filled: Filled) -> Any:
        """The answer. An empty field is left out, or is null where its key is required."""
        if not self._is_object:
            return self.fields[""].read(filled)
        answer = {}
        for key, field in self.fields.items():
            if field.is_required or not field.is_empty(filled):
                answer[key] = field.read(filled)
            elif key in self._required:
                answer[key] = None
        return answer

    def _property(self, name: str, key: str, part: Any) -> FormField:
        schema = self._resolved(part)
        # The title of a definition names a class, which several properties can share.
        label = part.get("title", key) if isinstance(part, dict) else key
        is_required = key in self._required and not schema.get("nullable")
        return _field_for(name, str(label), schema, is_required)

    def _resolved(self, schema: Any) -> dict[str, Any]:
        """The schema with its `$ref` followed, and "this or null" as "this", but "nullable"."""
        for _ in range(_MAX_REFERENCES):  # References can form a ring.
            match schema:
                case {"$ref": str(reference), **rest}:
                    definition = self._root.get("$defs", {}).get(reference.rpartition("/")[2], {})
                    schema = {**definition, **rest}
                case {"anyOf": [dict(some), {"type": "null"}], **rest}:
                    schema = {**some, **rest, "nullable": True}
                case {"type": [str(kind), "null"], **rest}:
                    schema = {"type": kind, **rest, "nullable": True}
                case dict():
                    return schema
        return {}


def _field_for(name: str, label: str, schema: dict[str, Any], is_required: bool) -> FormField:
    """The input for one value of a JSON schema. What has no input of its own is typed as JSON."""
    field = FormField(
        name,
        label,
        kind=_KINDS.get(str(schema.get("type")), "json"),
        is_required=is_required,
        hint=str(schema.get("description", "")),
        minimum=_as_number(str(schema.get("minimum"))),
        maximum=_as_number(str(schema.get("maximum"))),
    )
    default = schema.get("default")
    choices = _choices_of(schema)
    if choices:
        chosen = str(choices.index(default)) if default in choices else ""
        return replace(field, kind="choice", choices=choices, text=chosen)
    if default is None:
        return field
    return replace(field, text=str(default) if field.kind == "text" else _json_text(default))


def _choices_of(schema: dict[str, Any]) -> tuple[Any, ...]:
    match schema:
        case {"enum": [*values]}:
            return tuple(values)
        case {"const": value}:
            return (value,)
        case {"type": "boolean"}:
            return True, False
    return ()


class CallForm:
    """The decision on one tool call."""

    def __init__(self, name: str, call: HeldCall) -> None:
        self.name = name
        self.call = call
        self.arguments = {
            key: FormField.holding(f"{name}-argument{index}", key, value)
            for index, (key, value) in enumerate(call.args.items())
        }
        self.reason = FormField(f"{name}-reason", "Reason", "text", hint="The model will read it.")
        self.response = FormField(
            f"{name}-response",
            "Response",
            "text",
            is_required=True,
            hint="The tool does not run. The model gets this as its result.",
        )

    def read(self, filled: Filled) -> dict[str, Any]:
        """The decision, as the review middleware takes it."""
        decision = filled.get(self.name)
        if decision not in self.call.decisions:
            raise FormError(f"Choose what to do with the call of {self.call.name}.")
        if decision == "edit":
            args = {key: field.read(filled) for key, field in self.arguments.items()}
            return {"type": "edit", "edited_action": {"name": self.call.name, "args": args}}
        if decision == "respond":
            return {"type": "respond", "message": self.response.read(filled)}
        if decision == "reject" and not self.reason.is_empty(filled):
            return {"type": "reject", "message": self.reason.read(filled)}
        return {"type": decision}


class ReviewForm:
    """Approve, edit, reject or respond, for each call that the review middleware holds."""

    template: ClassVar[str] = "review"

    def __init__(self, review: ToolReview) -> None:
        self._is_batch = review.is_batch
        self.calls = [CallForm(f"call{index}", call) for index, call in enumerate(review.calls)]

    def read(self, filled: Filled) -> Any:
        decisions = [call.read(filled) for call in self.calls]
        if self._is_batch:
            return {"decisions": decisions}
        return decisions[0]


AnswerForm = BreakpointForm | ReviewForm | SchemaForm | FreeForm


def form_for(question: Question) -> AnswerForm:
    """The form that fits a question. Its `read` gives the answer, or raises `FormError`."""
    if question.is_breakpoint:
        return BreakpointForm()
    review = tool_review(question.value, question.response_schema)
    if review:
        return ReviewForm(review)
    if question.response_schema:
        return SchemaForm(question.response_schema)
    return FreeForm()
