"""`declare`, `config_hash`, `ignore=` and `packages=`."""

import functools
import re
import sys
import threading
from pathlib import Path

import pytest
from langchain_core.runnables import RunnableLambda
from langgraph.graph import START, StateGraph

from langgraph_validated_saver import (
    DEFAULT_IGNORE,
    StaleCheckpointError,
    ValidatedSaver,
    config_hash,
    declare,
)
from langgraph_validated_saver.errors import UsageError
from tests.capture.programs import CONFIG, State, graph_of, paused


def changed(saver, node):
    return [change.name for change in saver.check(graph_of(node, saver), CONFIG).changes]


def saying(tone, style="plain"):
    return lambda state: {"out": tone + style}


class Callable:
    def __call__(self, state):
        return {}


@pytest.mark.parametrize(
    "make",
    [
        lambda: saying("calm"),
        lambda: functools.partial(saying("calm")),
        lambda: RunnableLambda(saying("calm")),
        lambda: Callable().__call__,
        Callable,
    ],
)
def test_a_version_counts_on_any_kind_of_node(make, saver):
    paused(declare(version=1)(make()), saver)

    assert changed(saver, declare(version=1)(make())) == []
    assert changed(saver, declare(version=2)(make())) == ["version"]


def test_a_callable_config_is_read_at_each_run(saver, tmp_path):
    index = tmp_path / "index.txt"
    index.write_text("first")
    graph = paused(declare(config=lambda: {"index": index.read_text()})(saying("calm")), saver)
    assert not saver.check(graph, CONFIG).stale

    index.write_text("second")

    with pytest.raises(StaleCheckpointError, match='index: "first" -> "second"'):
        graph.invoke(None, CONFIG)


def test_a_mapping_that_is_changed_in_place_is_seen(saver):
    config = {"top_k": 3}
    graph = paused(declare(config=config)(saying("calm")), saver)

    config["top_k"] = 4

    assert [change.name for change in saver.check(graph, CONFIG).changes] == ["top_k"]


def test_a_config_that_raises_stops_the_resume_and_loses_nothing(saver):
    prices = {"list": 2025}
    graph = paused(declare(config=lambda: {"list": prices["list"]})(saying("calm")), saver)

    prices.clear()
    with pytest.raises(UsageError, match=r"'work'.*declare\(config=…\) raised KeyError: 'list'"):
        graph.invoke(None, CONFIG)

    prices["list"] = 2025
    assert graph.invoke(None, CONFIG)["out"] == "calmplain"


def test_a_declared_value_that_cannot_be_read_is_an_error(saver):
    with pytest.raises(UsageError, match="has a lock under 'index'"):
        paused(declare(config={"index": threading.Lock()})(saying("calm")), saver)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("seed", 1, 2),
        ("host", "eu", "us"),
        ("request_id", "a", "b"),
        ("limits", {"timeout": 1}, {"timeout": 2}),
        ("api_key", "q7Zw41mPx9Lk20vRt5Yb", "h3Nc88sDe6Uj17aWo2Xi"),
        ("rows", list(range(60_000)), list(range(1, 60_001))),
    ],
    ids=lambda value: str(value)[:10],
)
def test_a_declared_value_counts_under_any_name(name, old, new, saver):
    paused(declare(config={name: old})(saying("calm")), saver)

    report = saver.check(graph_of(declare(config={name: new})(saying("calm")), saver), CONFIG)

    assert [change.kind for change in report.changes] == ["declared"]
    assert "q7Zw" not in str(report.to_dict())


def test_without_auto_only_what_is_declared_counts(saver):
    paused(declare(version=1, auto=False)(saying("calm")), saver)

    assert changed(saver, declare(version=1, auto=False)(lambda state: {})) == []
    assert changed(saver, declare(version=2, auto=False)(saying("calm"))) == ["version"]


def test_a_node_of_a_subgraph_is_declared_by_its_path(sqlite_path):
    def report(version):
        inner = StateGraph(State).add_node("inner", saying("calm")).add_edge(START, "inner")
        with ValidatedSaver(sqlite_path, nodes={"work/inner": declare(version=version)}) as saver:
            graph = (paused if version == 1 else graph_of)(inner.compile(), saver)
            return saver.check(graph, CONFIG)

    assert not report(1).stale
    assert [(change.node, change.name) for change in report(2).changes] == [
        ("work/inner", "version")
    ]


@pytest.mark.parametrize("pattern", ["tone", "TO*", "t?ne"])
def test_ignore_applies_to_threads_that_were_paused_before(pattern, sqlite_path):
    with ValidatedSaver(sqlite_path) as saver:
        paused(saying("calm"), saver)
        assert changed(saver, declare(ignore=[pattern])(saying("loud"))) == []
    with ValidatedSaver(sqlite_path, ignore=[pattern]) as saver:
        assert changed(saver, saying("loud")) == []
        assert changed(saver, saying("loud", "ornate")) == ["style"]


def test_ignore_can_be_taken_away_again(sqlite_path):
    with ValidatedSaver(sqlite_path, ignore=["tone"]) as saver:
        paused(saying("calm"), saver)
    with ValidatedSaver(sqlite_path) as saver:
        assert changed(saver, saying("calm")) == []


@pytest.mark.parametrize(("packages", "expected"), [((), []), (["house_style"], ["tidy", "LIMIT"])])
def test_packages_makes_an_installed_library_the_users(
    packages, expected, load, tmp_path, monkeypatch
):
    def node_with(method, limit):
        folder = tmp_path / method / "site-packages"
        folder.mkdir(parents=True)
        text = f"LIMIT = {limit}\ndef tidy(text):\n    return text.{method}()[:LIMIT]"
        (folder / "house_style.py").write_text(text)
        monkeypatch.syspath_prepend(folder)
        node = load("from house_style import tidy\nnode = lambda s: {'out': tidy(s['text'])}").node
        return node

    with ValidatedSaver(packages=packages) as saver:
        paused(node_with("lower", 3), saver)
        del sys.modules["house_style"]

        assert sorted(changed(saver, node_with("upper", 4))) == sorted(expected)
        del sys.modules["house_style"]


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        (lambda: declare(saying("calm")), "parentheses"),
        (lambda: declare(config="v1"), "takes a mapping"),
        (lambda: declare(on_stale="skip"), "one of"),
        (lambda: declare(auto="no"), "True or False"),
        (lambda: declare(ignore=[3]), "non-empty strings"),
        (lambda: declare(version=1)("node"), "decorates a function"),
        (lambda: ValidatedSaver(nodes={"work": {"version": 1}}), "what declare"),
        (lambda: config_hash([("a", 1)]), "takes a mapping"),
        (lambda: config_hash({"a": [0] * 6_000_000}), "Pass a digest"),
    ],
)
def test_mistakes_are_explained(mistake, said):
    with pytest.raises(UsageError, match=said):
        mistake()


def test_config_hash_is_canonical():
    first = config_hash({"model": "small", "stop": {"a", "b"}, "more": {"x": 1, "y": 2}})

    assert first == config_hash(
        {"more": {"y": 2, "x": 1}, "stop": {"b", "a"}, "model": "small", "timeout": 9}
    )
    assert first == "8a6e65924f32615b8c7fbe243529dd403c94ae4883e146fb90580ff68f14b588"


def test_config_hash_tells_values_apart():
    values = [1, 1.0, "1", True, None, "None", [1], [[1]], {"1": 1}, {1: 1}, b"1", "", [], {}]
    hashes = {config_hash({key: value}) for key in "ab" for value in values} | {config_hash({})}

    assert len(hashes) == 2 * len(values) + 1


def test_config_hash_can_be_limited_to_some_keys():
    def hashed(**values):
        return config_hash(
            {"model": "small", "seed": 1, "tone": "calm"} | values, ["model", "seed"]
        )

    assert hashed() == hashed(tone="loud")
    assert len({hashed(), hashed(model="large"), hashed(seed=2)}) == 3


def test_the_docs_list_the_default_patterns():
    page = (Path(__file__).parents[2] / "docs" / "fingerprints.md").read_text()
    section = page.partition("## The default ignore list")[2].partition("\n## ")[0]
    rows = "".join(line for line in section.splitlines() if line.startswith("|"))

    assert sorted(re.findall("`(.+?)`", rows)) == sorted(DEFAULT_IGNORE)
