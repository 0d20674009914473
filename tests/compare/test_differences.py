"""What a difference says."""

import pytest

PROMPT = """
PROMPT = "Pay 10 euros to the caf\\u00e9."
def tidy(text):
    "Strips."
    return text.strip()
def node(state: dict) -> dict:
    return {"out": tidy(PROMPT)}
"""


@pytest.mark.parametrize(
    ("old", "new", "escape"),
    [
        ("10 euros", "10\\u00a0euros", "10\\xa0euros"),
        ("10 euros", "10 eu\\u200bros", "eu\\u200bros"),
        ("10 euros", "10 \\u202eeuros", "\\u202eeuros"),
        ("10 euros", "10\\teuros", "10\\teuros"),
        ("10 euros", "10 \\u0435uros", "\\u0435uros"),
        ("caf\\u00e9", "cafe\\u0301", "cafe\\u0301"),
        ("euros", "euros\\x1b[2K", "\\x1b[2K"),
    ],
)
def test_what_the_eye_would_miss_is_escaped(edited, old, new, escape):
    (found,) = edited(PROMPT, old, new)

    assert escape in found.after


def test_letters_that_can_be_seen_stay_as_they_are(edited):
    (found,) = edited(PROMPT, "10 euros", "10 евро, 十元")

    assert (found.kind, found.name) == ("value", "PROMPT")
    assert found.after == "Pay 10 евро, 十元 to the café."


def test_code_is_shown_without_its_docstring_and_annotations(edited):
    (found,) = edited(PROMPT, "strip()", "upper()")

    assert found[:3] == ("code", "tidy", "def tidy(text):\n    return text.strip()")


def test_another_library_function_is_shown_in_the_code_that_calls_it(edited):
    source = "import math\ndef node(state): return {'out': math.floor(state['x'])}"

    (found,) = edited(source, "floor", "ceil")

    assert (found.name, "math.ceil" in found.after) == ("node", True)


def test_a_pattern_that_is_given_later_hides_a_value_but_not_its_use(edited):
    source = "TABLE = {'a': 'x'}\ndef node(state): return {'out': TABLE['a'].upper()}"

    assert not edited(source, "'x'", "'y'", ignore=("TABLE",))
    assert edited(source, "upper", "lower", ignore=("TABLE",))


TOOLS = '''
from langchain_core.tools import tool
from langgraph.prebuilt import ToolNode
@tool
def refund(order: str):
    """Refunds."""
    return "refunded"
@tool
def track(order: str):
    """Tracks."""
    return "on its way"
node = ToolNode([refund, track])
'''


def test_a_tool_counts_only_if_it_was_called(edited):
    (found,) = edited(TOOLS, "refunded", "done", tools=frozenset({"refund"}))

    assert found.tool == "refund"
    assert not edited(TOOLS, "refunded", "done", tools=frozenset({"track"}))
    assert not edited(TOOLS, "[refund, track]", "[track]", tools=frozenset({"track"}))
    assert edited(TOOLS, "[refund, track]", "[track]", tools=frozenset({"refund"}))
