"""No value crashes or hangs a run, none has its code called, and none is passed over."""

import pytest

from langgraph_validated_saver.compare import compare
from tests.capture.programs import CONFIG, capture_of, differences, graph_of, paused, stored


def holding(load, setup, expression="VALUE is None"):
    return load(f"{setup}\ndef node(state):\n    return {{'out': {expression}}}").node


CYCLES = {
    "list": "VALUE = [1]; VALUE.append(VALUE)",
    "dict": "VALUE = {'n': 1}; VALUE['self'] = VALUE",
    "objects": "class A: pass\nVALUE, b = A(), A(); VALUE.other, b.other, b.n = b, VALUE, 1",
    "functions": "def VALUE(): return other()\ndef other(): return VALUE() + 1",
    "classes": "class VALUE:\n    def __init__(self): self.next = VALUE() if 1 else None",
}


@pytest.mark.parametrize("kind", CYCLES)
def test_a_cycle_still_counts(kind, load):
    setup = CYCLES[kind]

    assert not differences(holding(load, setup), holding(load, setup))
    assert differences(holding(load, setup), holding(load, setup.replace("1", "2")))


DEEP = "VALUE = 7\nfor _ in range(20_000): VALUE = "
# In each, the edit is from 7 to 8.
LARGE = {
    "many entries": "VALUE = {n: str(n) for n in range(100_000)}; VALUE[99_999] = 7",
    "million items": "VALUE = [*range(1_000_000), 7]",
    "million cells": "VALUE = [[0] * 1000 for _ in range(1000)]; VALUE[-1][-1] = 7",
    "many objects": "class A: pass\nVALUE = [A() for _ in range(5_000)]; VALUE[-1].n = 7",
    "huge text": "VALUE = 'word ' * 5_000_000 + '7'",
    "deep lists": DEEP + "[VALUE]",
    "deep dicts": DEEP + "{'in': VALUE}",
    "deep objects": f"import types\n{DEEP}types.SimpleNamespace(inner=VALUE)",
    "doubling lists": "VALUE = [7]\nfor _ in range(35): VALUE = [VALUE, VALUE]",
    "doubling dicts": "VALUE = {'n': 7}\nfor _ in range(35): VALUE = {'a': VALUE, 'b': VALUE}",
    "function in a large table": "VALUE = [*range(60_000), lambda: 7]",
    "set of objects": "class A:\n    def __init__(self, n): self.n = n\nVALUE = {A(1), A(7)}",
}


@pytest.mark.parametrize("kind", LARGE)
@pytest.mark.slow
def test_what_is_too_large_to_show_counts_by_a_digest(kind, load):
    before, again = (capture_of(holding(load, LARGE[kind])).body for _ in range(2))
    after = capture_of(holding(load, LARGE[kind].replace("7", "8"))).body

    assert not before.unchecked
    assert len(stored(before)) < 2_000_000
    assert not compare(before, again)
    assert compare(before, after)


def test_an_endless_generator_is_listed_and_not_run(load, saver):
    node = holding(load, "import itertools\nVALUE = (n for n in itertools.count())")

    report = saver.check(paused(node, saver), CONFIG)

    assert not report.stale
    assert report.unchecked == (
        "work: VALUE is a generator, so only the statement that made it counts",
    )


def test_one_key_of_a_million_still_counts(load):
    table = "VALUE = {n: str(n) for n in range(1_000_000)}"
    before, after = (holding(load, table + end, "VALUE[7]") for end in ("", "; VALUE[7] = 'x'"))

    assert [difference.name for difference in differences(before, after)] == ["VALUE[7]"]


@pytest.mark.parametrize(
    "body",
    [
        "return {'out': " + " + ".join(["1"] * 900) + " + state['score'] * 7}",
        "x = state['score'] * 7\n" + "    x = abs(x)\n" * 3000 + "    return {'out': x}",
        "if state['score'] * 7 < 0: pass\n" + "    elif state['score'] == 9: abs(1)\n" * 400,
    ],
    ids=["long sum", "long function", "long elif"],
)
@pytest.mark.slow
def test_deep_code_still_counts(body, load):
    source = f"def node(state):\n    {body}"

    assert differences(load(source).node, load(source.replace("* 7", "* 8")).node)


SPIES = """
called = []

def spy(*arguments):
    called.append(arguments[1:])
    raise RuntimeError("Do not touch.")

HOOKS = "repr str eq ne lt hash bool len iter getitem contains format reduce reduce_ex dir fspath"
SPYING = {f"__{hook}__": spy for hook in HOOKS.split()}

class Meta(type):
    armed = False

    def __getattribute__(cls, name):
        return spy(cls, name) if Meta.armed else type.__getattribute__(cls, name)

def made(base, *arguments, meta=type, **more):
    return meta("Spy", (base,), SPYING | more)(*arguments)
"""
ODD = {
    "object": "made(object, __getattribute__=spy, __class__=property(spy))",
    "proxy": "made(object, __getattr__=spy, __dict__=property(spy), size=property(spy))",
    "callable": "made(object, __getattr__=spy, __call__=spy)",
    "dict": "made(dict, {'a': 1}, items=spy, keys=spy, get=spy, values=spy)",
    "list": "made(list, [1])",
    "tuple": "made(tuple, [1])",
    "set": "made(set, [1])",
    "str": "made(str, 'text', encode=spy, count=spy)",
    "int": "made(int, 3, __index__=spy, __add__=spy)",
    "metaclass": "made(object, meta=Meta)",
    "class": "type(made(object, meta=Meta))",
}
USES = ["VALUE", "VALUE.size", "VALUE['a']", "VALUE.get(KEY)", "VALUE(1)", "ALL", "helper(VALUE)"]


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("kind", ODD)
def test_no_code_of_the_user_is_called(kind, use, load, saver):
    module = load(
        f"{SPIES}\nKEY = 'a'\nVALUE = {ODD[kind]}\nALL = {{'one': [VALUE], 'token': VALUE}}\n"
        "def helper(thing):\n    return thing.size\n"
        f"def node(state):\n    return {{'out': {use} if state['score'] > 1 else 0}}"
    )
    graph = graph_of(module.node, saver)
    module.called.clear()  # LangGraph looks for subgraphs when it compiles.
    module.Meta.armed = True
    try:
        graph.invoke({"score": 0}, CONFIG)
        report = saver.check(graph, CONFIG)
    finally:
        module.Meta.armed = False

    assert not report.stale
    assert module.called == []
    assert not [note for note in report.unchecked if "could not be read" in note]


def test_text_that_is_not_unicode_counts(load, saver):
    before, after = (holding(load, rf"VALUE = 'a \0 \ud800 {n}'") for n in (1, 2))
    paused(before, saver)

    assert differences(before, after)


def test_what_nodes_write_counts_by_what_first_made_it(load, saver):
    node, edited = (holding(load, f"SEEN = [{n}]", "SEEN.append(1)") for n in (1, 2))

    report = saver.check(paused(node, saver), CONFIG)

    assert not report.stale
    assert not report.unchecked
    assert [difference.name for difference in differences(node, edited)] == ["SEEN"]


def test_objects_that_lead_back_to_each_other_by_name_are_described_once(load):
    program = load(
        """
        import enum

        class Status(enum.Enum):
            OPEN, DONE = 1, 2

        class Settings:
            pass

        SETTINGS = Settings()
        SETTINGS.left = SETTINGS.right = SETTINGS

        def node(state):
            return {"out": [Status.OPEN, Status.DONE, SETTINGS, state["left"], state["right"]]}
        """
    )

    body = capture_of(program.node).body

    assert not body.unchecked
    assert len(body.items()) < 15
