"""Random programs and edits: a proof of "same" must agree with a real run on the same replies."""

import asyncio
import random

import pytest
from langgraph.types import Command

from langgraph_validated_saver import ValidatedSaver
from tests.proof.conftest import ProvenApp
from tests.support.releases import CONFIG

# The model's reply follows from its request, so a real run gets the replies of the record.
HEAD = """
from langchain_core.language_models import SimpleChatModel
class Echo(SimpleChatModel):
    @property
    def _llm_type(self):
        return "echo"
    def _call(self, messages, *args, **kwargs):
        ran(messages[-1].content)
        return str(sum(messages[-1].content.encode()))
Echo.__module__ = "langchain_core.language_models"
echo = Echo()
@tool
def cap(n: int) -> int:
    "Cap."
    return min(n, SHARED)
class Numbers(TypedDict):
    a: int
    b: int
    log: Annotated[list, operator.add]
"""
# A program is a list of text and of the numbers between, which edits change.
STATEMENTS = [
    ["x = min(x, ", "N", ")"],
    ["x = x % ", "N", ' + state["b"]'],
    ["if x > ", "N", ": x += ", "N"],
    ['x = int(echo.invoke(f"rate {max(x, ', "N", ')}").content) % 9'],
    ["if x < ", "N", ': echo.invoke("unread")'],
    ['echo.invoke(f"note {x // ', "N", '}")'],
    ["if x == ", "N", ': state["log"].append(x)'],
    ["if x >= ", "N", ': x += interrupt(f"pay {x // ', "N", '}?")'],
    ["if x == ", "N", ": return None"],
    ['x = cap.invoke({"n": x + ', "N", "})"],
    ["x = max(x, SHARED - ", "N", ")"],
]
RESULTS = [
    ['return {"a": x}'],
    ['return {"b": x // ', "N", "}"],
    ['return {"log": [x][: x > ', "N", "]}"],
]


def program(rng):
    parts = [HEAD, "SHARED = ", "N", "\n"]
    for name in "pqr":
        parts.append(f'def {name}(state):\n    x = state["{rng.choice("ab")}"]\n')
        for line in [*rng.sample(STATEMENTS, rng.randint(1, 3)), rng.choice(RESULTS)]:
            parts += ["    ", *line, "\n"]
    second = rng.choice(["q", "chain(Numbers, q).compile()"])
    parts += [
        f'builder = StateGraph(Numbers).add_node(p).add_node("q", {second}).add_node(r)\n',
        'builder.add_node(finish).add_edge(START, "p").add_edge("q", "r")\n',
        'builder.add_edge("r", "finish")\n',
        *['builder.add_conditional_edges("p", lambda s: "q" if s["a"] < ', "N", ' else "r")\n'],
    ]
    return [rng.randint(1, 9) if part == "N" else part for part in parts]


def edited(parts, rng):
    parts = list(parts)
    numbers = [index for index, part in enumerate(parts) if isinstance(part, int)]
    for index in rng.sample(numbers, min(len(numbers), rng.randint(1, 2))):
        parts[index] = parts[index] % 9 + 1
    return parts


def run(app, parts, given, answers, config):
    """Run up to a pause, and give all that the run sent, asked and came to."""
    graph = app.start("".join(map(str, parts)))
    asked = []

    def invoke(value):
        is_async = given["a"] % 2
        return (
            asyncio.run(graph.ainvoke(value, config)) if is_async else graph.invoke(value, config)
        )

    invoke({**given, "log": []})
    while (state := graph.get_state(config)).interrupts:
        asked += [question.value for question in state.interrupts]
        if len(asked) > answers:
            break
        invoke(Command(resume=2))
    return app.calls(), asked, state.values, state.next


def outcomes_of(folder, seeds):
    found = []
    for seed in seeds:
        rng = random.Random(seed)
        old = program(rng)
        new, given = edited(old, rng), {"a": rng.randint(0, 9), "b": rng.randint(0, 9)}
        answers = rng.choice([0, 1, 9])
        with ValidatedSaver(":memory:", record=True) as saver:
            app = ProvenApp(folder, saver)
            before = run(app, old, given, answers, CONFIG)
            after = run(app, new, given, answers, {"configurable": {"thread_id": "real"}})
            for proof in app.prove().threads:
                assert app.calls() == [], seed
                assert proof.outcome != "same" or before == after, seed
                assert (proof.outcome == "same") != saver.check(app.graph, CONFIG).stale, seed
                found.append((proof.outcome, before == after))
    return found


@pytest.mark.parametrize(
    "seeds", [range(30), pytest.param(range(30, 300), marks=pytest.mark.slow)], ids=str
)
def test_a_proof_agrees_with_a_real_run(tmp_path, unsealed, seeds):
    found = outcomes_of(tmp_path, seeds)
    harmless = [outcome for outcome, is_equal in found if is_equal]
    assert len(harmless) > len(seeds) / 4 and len(found) - len(harmless) > len(seeds) / 10
    assert harmless.count("same") > 0.7 * len(harmless)
