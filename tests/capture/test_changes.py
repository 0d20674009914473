"""A change is named as its author would name it."""

import pytest

from langgraph_validated_saver import StaleCheckpointError
from tests.capture.programs import CONFIG, differences, graph_of, paused

PROGRAM = '''
from langchain_openai import ChatOpenAI

llm = ChatOpenAI(model="small", temperature=0.0, api_key="none")
LIMITS = {"words": 30}
PROMPT = """You plan renewals.
Renew within 30 days.
Be brief."""


class Reviewer:
    def __init__(self):
        self.tone = "calm"

    def review(self, text):
        # Comments are not shown.
        words = text.split()
        return self.tone + words[0].lower()


reviewer = Reviewer()


def node(state):
    return {"out": [llm is None, PROMPT, reviewer.review(state["text"]), LIMITS["words"]]}
'''


def refusal_after(load, saver, before, after):
    paused(load(before).node, saver)
    with pytest.raises(StaleCheckpointError) as caught:
        graph_of(load(after).node, saver).invoke(None, CONFIG)
    return caught.value


@pytest.mark.parametrize(
    ("old", "new", "lines"),
    [
        ("0.0", "0.7", ["llm.temperature: 0.0 -> 0.7"]),
        ("small", "large", ['llm.model_name: "small" -> "large"']),
        ("0.0,", "0.0, top_p=0.5,", ["llm.top_p: (none) -> 0.5"]),
        (": 30", ": 40", ['LIMITS["words"]: 30 -> 40']),
        ("calm", "loud", ['self.tone: "calm" -> "loud"']),
        (
            "30 days",
            "14 days",
            [
                "PROMPT:",
                "You plan renewals.",
                "- Renew within 30 days.",
                "+ Renew within 14 days.",
                "Be brief.",
            ],
        ),
        (
            "lower",
            "upper",
            [
                "Reviewer.review:",
                "words = text.split()",
                "-     return self.tone + words[0].lower()",
                "+     return self.tone + words[0].upper()",
            ],
        ),
    ],
)
def test_only_the_edit_is_shown(old, new, lines, load, saver):
    refusal = refusal_after(load, saver, PROGRAM, PROGRAM.replace(old, new))

    assert [line.strip() for line in str(refusal).splitlines() if line[:4] == "    "] == lines


def test_a_long_diff_is_cut_and_the_report_has_it_whole(load, saver):
    source = (
        "PROMPT = '\\n'.join(f'Rule {n}.' for n in range(500))\nnode = lambda s: {'out': PROMPT}"
    )

    refusal = refusal_after(load, saver, source, source.replace("Rule", "Hint"))

    assert len(str(refusal).splitlines()) < 40
    (change,) = refusal.report.changes
    assert change.after == "\n".join(f"Hint {n}." for n in range(500))


def test_an_edit_past_the_text_that_is_kept_is_still_caught(load, saver):
    source = "BOOK = 'word ' * 100_000 + 'end'\nnode = lambda s: {'out': len(BOOK)}"

    refusal = refusal_after(load, saver, source, source.replace("end", "fin"))

    assert [change.name for change in refusal.report.changes] == ["BOOK"]


def test_what_an_edit_only_moves_is_not_named(load):
    source = """
        CALLS, PROMPT = [], "Be brief."

        def node(state):
            {}
            return dict(out=PROMPT)
    """

    found = differences(load(source.format("")).node, load(source.format("CALLS.append(1)")).node)

    assert [change.name for change in found] == ["node", "CALLS"]
