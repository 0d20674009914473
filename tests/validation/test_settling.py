"""For each kind of change, what the check names settles it, for a canary and a rollback too."""

import pytest

from langgraph_validated_saver import Migration, StaleCheckpointError

SHOP = """
    import os, pathlib
    from langchain_core.tools import tool
    from langgraph.prebuilt import ToolNode
    from langgraph.runtime import Runtime

    @dataclasses.dataclass
    class Context:
        tenant: str
        tone: str = "dry"

    def joined(old, new):
        return old + new

    class State(MessagesState, total=False):
        text: str
        notes: Annotated[list, joined]

    def enter(state):
        return "plan" if len(state["messages"]) < 5 else END

    @declare(version="1", config=lambda: {"limit": 7})
    def plan(state, runtime: Runtime[Context]):
        call = {"name": "look_up", "args": {}, "id": "c1"}
        text = runtime.context.tenant + runtime.context.tone + os.environ.get("SHOP_NAME", "")
        return {"messages": AIMessage(text, tool_calls=[call]), "notes": ["planned"]}

    @tool
    def look_up() -> str:
        "Looks it up."
        return "30 days"

    def tidy(state):
        return {"text": "tidied"}

    def polish(state):
        return {"text": "polished"}

    def write(state):
        return {"text": "Hello"}

    def confirm(state):
        interrupt("Sure?")

    def delegate(state):
        return chain(State, write, confirm).compile().invoke(state)

    def review(state):
        interrupt("Send?")

    inner = chain(State, polish).compile()
    builder = StateGraph(State, context_schema=Context).add_conditional_edges(START, enter)
    builder.add_sequence(
        [plan, ("tools", ToolNode([look_up])), tidy, ("inner", inner), delegate, review]
    )
"""
EDITS = {
    "code": ('"tidied"', '"neat"'),
    "the first router": ("< 5", "< 9"),
    "a tool": ('"30 days"', '"thirty days"'),
    "a subgraph's node": ('"polished"', '"shiny"'),
    "a subgraph that is built in its node": ('"Hello"', '"Hi"'),
    "a reducer": ("old + new", "[*old, *new][-9:]"),
    "a default of the context": ('"dry"', '"warm"'),
    "a new field of the context": (
        *('tone: str = "dry"', 'tone: str = "dry"\n        end: str = "."'),
        *("context.tone", "context.tone + runtime.context.end"),
    ),
    "a declared version": ('version="1"', 'version="2"'),
    "a declared value": ('"limit": 7', '"limit": 8'),
    "a node that is gone": (" tidy,", ""),
    "a node that is new": (" tidy,", " tidy, write,"),
    "a prompt that moves to a file": (
        '"tidied"',
        'pathlib.Path(__file__).with_name("prompt.txt").read_text()',
    ),
}
CONTEXT = {"tenant": "acme"}


def start(app, thread_id):
    app.start(thread_id, given={"messages": ["Hi"]}, context=CONTEXT)


def finish(app, thread_id):
    assert app.saver.check_all(app.graph, context=CONTEXT).passed
    assert app.answer(thread_id, context=CONTEXT)["__interrupt__"][0].value == "Send?"
    assert "__interrupt__" not in app.answer(thread_id, context=CONTEXT)


@pytest.mark.parametrize("scope", ["ran", "graph"])
@pytest.mark.parametrize("kind", EDITS)
def test_the_nodes_of_a_cause_settle_it_in_both_directions(deploy, tmp_path, kind, scope):
    old = deploy(SHOP, scope=scope)
    start(old, "before")
    new = deploy(SHOP, *EDITS[kind], scope=scope)
    prompt = tmp_path / "prompt.txt"
    prompt.write_text("tidied")
    with pytest.raises(StaleCheckpointError):
        new.answer("before", context=CONTEXT)

    (cause,) = new.saver.check_all(new.graph, context=CONTEXT).causes
    new.saver.accept_change(new.graph, cause.nodes, reason="harmless")

    finish(new, "before")
    start(new, "canary")
    prompt.unlink()
    finish(old, "canary")


def test_a_subgraph_that_is_built_in_an_accepted_node_still_needs_its_waiting_node(deploy):
    start(deploy(SHOP), "t")
    new = deploy(SHOP, "write, confirm)", 'write, ("ask", confirm))')
    new.saver.accept_change(new.graph, "delegate", reason="renamed")
    with pytest.raises(StaleCheckpointError, match="confirm: is waiting to run"):
        new.answer("t", context=CONTEXT)


def test_a_new_node_is_not_accepted_along_with_another(deploy):
    start(deploy(SHOP, scope="graph"), "t")
    new = deploy(SHOP, *EDITS["a node that is new"], scope="graph")
    new.saver.accept_change(new.graph, "tidy", reason="harmless")
    assert new.changed("t", context=CONTEXT) == ("write",)


def test_a_changed_file_is_accepted_only_for_the_nodes_that_are_named(deploy, tmp_path):
    edits = []
    for name in ("tidied", "polished"):
        (tmp_path / name).with_suffix(".txt").write_text(f"Be {name}.")
        edits += [f'"{name}"', f'pathlib.Path(__file__).with_name("{name}.txt").read_text()']
    app = deploy(SHOP, *edits)
    start(app, "t")
    for name in ("tidied.txt", "polished.txt"):
        (tmp_path / name).write_text("Be warm.")

    accepted = app.saver.accept_change(app.graph, "tidy", reason="harmless")

    assert [(change.node, change.name) for change in accepted.changes] == [("tidy", "tidied.txt")]
    assert app.changed("t", context=CONTEXT) == ("inner/polish",)


def test_a_tool_that_came_with_an_accepted_change_survives_a_rollback(deploy):
    old = deploy(SHOP)
    start(old, "before")
    tool = '@tool\n    def ask() -> str:\n        "Asks."\n        return "asked"\n\n    def tidy('
    new = deploy(SHOP, "def tidy(", tool, "[look_up]", "[look_up, ask]", '"look_up"', '"ask"')

    survey = new.saver.check_all(new.graph, context=CONTEXT)
    assert ([cause.nodes for cause in survey.causes], survey.upcoming) == ([("plan",)], [])
    new.saver.accept_change(new.graph, "plan", reason="harmless")

    start(new, "canary")
    finish(old, "canary")


def test_a_renaming_that_a_migration_makes_is_no_part_of_an_accepted_change(deploy):
    start(deploy(SHOP), "t")
    migration = Migration("shine", renames={"inner": "shine"})
    new = deploy(SHOP, *EDITS["code"], '("inner"', '("shine"', migrations=[migration])

    accepted = new.saver.accept_change(new.graph, "tidy", reason="harmless")

    assert [change.kind for change in accepted.changes] == ["code"]
    finish(new, "t")
