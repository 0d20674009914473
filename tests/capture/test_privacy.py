"""What may be private counts by a digest, and is neither stored nor shown."""

import dataclasses
import uuid

import pydantic
import pytest
from langgraph.graph import START, StateGraph

from langgraph_validated_saver.capture import Capturer
from langgraph_validated_saver.compare import compare
from tests.capture.programs import State, capture_of, stored

# What stands before the node, and what it returns. `@@` is a word that no pattern would know.
PRIVATE = {
    "key with a suffix": ('API_KEY_WEATHER = "@@"', "API_KEY_WEATHER"),
    "password with a suffix": ('DB_PASSWORD_STAGING = "@@"', "DB_PASSWORD_STAGING"),
    "pepper": ('HASH_PEPPER = "@@"', "HASH_PEPPER"),
    "token": ('PAYOUT_TOKEN = "@@"', "PAYOUT_TOKEN"),
    "option": ('COMMAND = ["tool", "--api-key", "@@"]', "COMMAND"),
    "option in the code": ("", '["tool", "--api-key", "@@"]'),
    "entry": ('LOGIN = {"user": "ann", "password": "@@"}', "LOGIN"),
    "entry by its key": ('LOGIN = {"password": "@@"}', 'LOGIN["password"]'),
    "entry of a table of secrets": ('SECRETS = {"mail": "@@"}', 'SECRETS["mail"]'),
    "entry of a large table": ('ALL = {str(n): n for n in range(300)} | {"secret": "@@"}', "ALL"),
    "written global": ('PASSWORDS = ["@@"]', "PASSWORDS.append(1)"),
    "written entry": ('LOGIN = {"password": "@@"}', "LOGIN.update(state)"),
    "environment": ('os.environ["OWNER"] = "@@"', 'os.environ["OWNER"]'),
    "environment at import": ('os.environ["OWNER"] = "@@"\nWHO = os.getenv("OWNER")', "WHO"),
    "environment in a prompt": (
        'os.environ["OWNER"] = "@@"\nPROMPT = f"Write to {os.environ[\'OWNER\']} today."',
        "PROMPT",
    ),
    "environment in a list": ('os.environ["OWNER"] = "@@"\nALL = [os.getenv("OWNER")]', "ALL"),
    "environment through a factory": (
        'os.environ["OWNER"] = "@@"\n'
        'def make(who): return lambda: who\nwhose = make(os.getenv("OWNER"))',
        "whose()",
    ),
    "environment in a factory's prompt": (
        'os.environ["OWNER"] = "@@"\ndef make(text): return lambda: text\n'
        "whose = make(f\"Write to {os.environ['OWNER']} today.\")",
        "whose()",
    ),
    "environment in a model's prompt": (
        "from langchain_core.prompts import PromptTemplate\n"
        'os.environ["OWNER"] = "@@"\n'
        "PROMPT = PromptTemplate.from_template(f\"Write to {os.environ['OWNER']} today.\")",
        "PROMPT.format()",
    ),
    "environment through settings": (
        "from pydantic_settings import BaseSettings\n"
        'os.environ["OWNER"] = "@@"\nclass Settings(BaseSettings):\n    owner: str = ""\n'
        "settings = Settings()",
        "settings.owner, Settings().owner",
    ),
}


@pytest.fixture(autouse=True)
def restored_environment(monkeypatch):
    monkeypatch.setenv("OWNER", "")


def body_with(load, place, word):
    before, returned = place
    source = f"import os\n{before}\ndef node(state):\n    return {{'out': [{returned}]}}"
    return capture_of(load(source.replace("@@", word)).node).body


@pytest.mark.parametrize("place", PRIVATE)
def test_it_counts_and_is_not_kept(place, load):
    before, after = (body_with(load, PRIVATE[place], word) for word in ("swordfish", "marlinspike"))

    found = compare(before, after)

    assert found
    assert "swordfish" not in stored(before) + repr(found)
    assert "marlinspike" not in stored(after) + repr(found)


@pytest.mark.parametrize(
    "address",
    [
        "host=db user=app password='@@ x'",
        "Server=db;Pwd={@@};",
        "postgresql://app:@@@db/app",
        "https://maps.example/?api_key=@@",
    ],
)
def test_a_password_in_an_address_is_not_kept(address, load):
    assert "swordfish" not in stored(body_with(load, (f"DSN = {address!r}", "DSN"), "swordfish"))


def test_an_api_key_that_is_imported_is_not_kept(load, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "keys.py").write_text('api_key = "swordfish"\nWEATHER = {"api_key": "swordfish"}')
    late = load("def node(s):\n    from keys import api_key, WEATHER\n    return api_key, WEATHER")

    assert "swordfish" not in stored(capture_of(late.node).body)


@pytest.mark.parametrize(("name", "value"), [("TOP_K", "12"), ("DRY", "true"), ("MODEL", "gpt-5")])
def test_numbers_switches_and_model_names_of_the_environment_are_shown(
    name, value, load, monkeypatch
):
    monkeypatch.setenv(name, value)

    assert value in stored(body_with(load, ("", f"os.environ[{name!r}]"), ""))


@dataclasses.dataclass
class Caller:
    email: str = ""
    profile: object = None
    tone: str = "Be brief."
    top_k: int = 3
    request_id: str = ""

    def greeting(self):
        return f"Dear {self.email}"


def reads_caller(state, runtime):
    caller = runtime.context
    return {"out": [caller.email, caller.profile, caller.tone, caller.top_k, caller.request_id]}


def greets_caller(state, runtime):
    return {"out": runtime.context.greeting()}


def context_of(context, node=reads_caller):
    builder = StateGraph(State, context_schema=Caller).add_node("work", node)
    graph = builder.add_edge(START, "work").compile()
    return Capturer().graph(graph, context=context).nodes["work"].ambient


@pytest.mark.parametrize("make", [Caller, dict])
@pytest.mark.parametrize(
    "given",
    [
        lambda who: {"email": who},
        lambda who: {"profile": [who]},
        lambda who: {"profile": {"name": who}},
        lambda who: {"profile": {who: 1}},
        lambda who: {"profile": Caller(who)},
    ],
)
def test_what_a_caller_passes_counts_and_is_not_kept(given, make):
    before, after = (context_of(make(**given(who))) for who in ("annika.lee@a.eu", "bob@b.eu"))

    found = compare(before, after)

    assert found
    assert "annika" not in stored(before) + repr(found)


def test_what_a_method_of_the_context_reads_is_as_private():
    before, after = (context_of(Caller(who), greets_caller) for who in ("annika@a.eu", "bob@b.eu"))

    assert compare(before, after)
    assert "annika" not in stored(before)


class Session(pydantic.BaseModel):
    email: str = pydantic.Field(default_factory=lambda: uuid.uuid4().hex)


def test_a_field_with_a_random_default_counts_only_if_the_caller_set_it():
    def read(**given):
        return context_of(Session(**given), lambda state, runtime: runtime.context.email)

    assert not compare(read(), read())
    assert compare(read(email="annika@a.eu"), read(email="bob@b.eu"))


def test_numbers_and_defaults_of_a_context_are_shown_and_its_ids_do_not_count():
    before, after = context_of(Caller(request_id="1")), context_of(Caller(request_id="2", top_k=5))

    assert [(one.name, one.before, one.after) for one in compare(before, after)] == [
        ("top_k", "3", "5")
    ]
    assert "Be brief." in stored(before)
