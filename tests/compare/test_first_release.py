"""What 0.1.0 made still means the same: its fingerprints, `config_hash` values and snapshots."""

import json
import textwrap

import pytest

from langgraph_validated_saver import config_hash
from langgraph_validated_saver.capture import Capture
from langgraph_validated_saver.compare import compare
from langgraph_validated_saver.testing import FingerprintSnapshot
from tests.compare.programs import capture_of
from tests.support.first_release import run_first_release

APP = """
import logging
from typing import TypedDict
from langgraph.graph import START, StateGraph

log = logging.getLogger("app")
PROMPT = "Be brief."
RATES = {"small": 1, "large": 3}
MAX_RETRIES = 3
AUDIT = []

def trim(text): return text.strip()
def shout(text): return text.upper()
STEPS = [trim, shout]

def audit(text):
    AUDIT.append(text)

def announced(function):
    def wrapper(state):
        log.info("entering %s", audit("node"))
        return function(state)
    return wrapper

def role_of(user):
    password = user.get("password", "none")
    return "admin" if password else "guest"

@announced
def node(state):
    text = PROMPT + state["text"]
    for step in STEPS:
        text = step(text)
    return {"text": [text, RATES[state["text"]], role_of(state), MAX_RETRIES]}

class State(TypedDict):
    text: str

graph = StateGraph(State).add_node("work", node).add_edge(START, "work").compile()

import dataclasses, datetime, decimal, enum, pathlib

class Tone(enum.Enum):
    WARM = "warm"

@dataclasses.dataclass
class Limits:
    rows: int = 3
    timeout: int = 5

SETTINGS = [
    {},
    {"model": "small", "temperature": 0.5, "stop": {"b", "a"}, "on": True, "none": None},
    {"timeout": 5, "seed": 1, "api_key": "first", "host": "one.example", "size": 2**70},
    {"more": {"retries": 2, "rows": [1, {"timeout": 3, "token": "a", "b": (1.5, b"x")}]}},
    {"prompt": "Be brief.\\nReally.", "timeout": "Say that it took too long.", 3: "né"},
    {"url": "postgresql://app:first@db/app?connect_timeout=5", "key": "sk-" + "a1" * 20},
    {"day": datetime.date(2020, 1, 2), "cost": decimal.Decimal("1.50"), "at": pathlib.Path("a/b")},
    {"tone": Tone.WARM, "limits": Limits()},
    {"table": {f"k{n}": n for n in range(300)}, "rows": list(range(60_000))},
    {"API_KEY_WEATHER": "first", "args": ["--api-key", "first-key"], "auth": "identity-team"},
]
KEYS = [None, ["timeout", "model", "api_key", "more", "absent"]]
"""
RECORD = """
import json, pathlib, app
from langgraph_validated_saver import ValidatedSaver, config_hash
from langgraph_validated_saver.testing import FingerprintSnapshot

FingerprintSnapshot(pathlib.Path("."), "graph", update=True)(app.graph)
body = ValidatedSaver().fingerprint(app.graph).nodes["work"].body
hashes = [[config_hash(one, keys) for keys in app.KEYS] for one in app.SETTINGS]
print(json.dumps({"body": [body.parts, body.unchecked], "hashes": hashes}))
"""
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("first-release")


@pytest.fixture(scope="module")
def recorded(folder):
    (folder / "app.py").write_text(textwrap.dedent(APP), encoding="utf-8")
    return json.loads(run_first_release(RECORD, cwd=folder))


@pytest.fixture
def names_changed_by(load, recorded):
    def names(old, new, python=None, **options):
        assert old in APP
        parts, unchecked = recorded["body"]
        if python:
            parts = [[*part[:5], part[5].replace(" 3.", f" {python}."), part[6]] for part in parts]
        before = Capture.from_json([parts, unchecked])
        after = capture_of(load(APP.replace(old, new)).node)
        return [one.name for one in compare(before, after, **options)]

    return names


@pytest.mark.parametrize("python", [None, "2"], ids=["same python", "another python"])
@pytest.mark.parametrize(
    ("old", "new", "names"),
    [
        ("", "", []),
        ("    text = PROMPT", '    "Drafts."\n    print(state)\n    text = PROMPT', []),
        ("for step in STEPS:\n        text = step(", "for one in STEPS:\n        text = one(", []),
        ("MAX_RETRIES = 3", "MAX_RETRIES = 4", []),  # 0.1.0 did not record it.
        ("brief", "kind", ["PROMPT"]),
        ("text.upper()", "text.lower()", ["shout"]),
        ('"large": 3', '"large": 3, "huge": 9', ['RATES["huge"]']),
        (', "large": 3', "", ['RATES["large"]']),
        ("[trim, shout]", "[shout, trim]", ["shout", "trim"]),
        ("[trim, shout]", "[trim]", ["shout"]),
        ("[trim, shout]", "[trim, shout, trim]", ["trim"]),
        ('"admin" if password else "guest"', '"guest" if password else "admin"', ["role_of"]),
        ("return function(state)", "return function(state) or {}", ["wrapper"]),
    ],
)
def test_a_stored_fingerprint_is_compared_by_name(names_changed_by, python, old, new, names):
    assert names_changed_by(old, new, python) == names


def test_a_pattern_that_is_given_now_applies_to_it(names_changed_by):
    assert not names_changed_by(', "large": 3', "", ignore=("RATES",))
    assert not names_changed_by("text.upper()", "text.lower()", ignore=("shout",))


def test_config_hash_keeps_its_values(load, recorded):
    app = load(APP)

    hashes = [[config_hash(one, keys) for keys in app.KEYS] for one in app.SETTINGS]
    assert dict(enumerate(hashes)) == dict(enumerate(recorded["hashes"]))


def test_a_snapshot_asks_to_be_taken_again_and_names_an_edited_value(load, recorded, folder):
    def complaint(source):
        with pytest.raises(AssertionError) as failure:
            FingerprintSnapshot(folder, "graph")(load(source).graph)
        return str(failure.value)

    assert "only upgrades, run `pytest --update-fingerprints`" in complaint(APP)
    assert "differ" not in complaint(APP)
    assert "value PROMPT of work" in complaint(APP.replace("brief", "kind"))
