"""A credential is neither stored nor printed, and rotating it is no change."""

import sqlite3
from contextlib import closing

import pytest

from langgraph_validated_saver import StaleCheckpointError, ValidatedSaver, config_hash
from langgraph_validated_saver.capture import Capturer, is_secret_name, scrub
from langgraph_validated_saver.storage.codec import Codec
from langgraph_validated_saver.storage.frames import unframe
from tests.capture.programs import CONFIG, capture_of, graph_of, paused, stored

FIRST, SECOND = "q7Zw41mPx9Lk20vRt5Yb", "h3Nc88sDe6Uj17aWo2Xi"

PREAMBLE = """
import dataclasses, functools, os
import httpx
from langchain_openai import ChatOpenAI
from pydantic import BaseModel, SecretStr

def connect(user, password):
    return [user, password]

class Client:
    def __init__(self, region, token):
        self.region, self._token = region, token
    def login(self, user, word):
        return self._token

@dataclasses.dataclass
class Mail:
    user: str
    smtp_password: str

class Settings(BaseModel):
    signer: SecretStr = SecretStr("")

def use(*arguments, **keywords):
    return None
"""
# What stands before the node, and what stands in it. `@@` is the secret.
PLACES = {
    "constant": ('API_KEY = "@@"', "use(API_KEY)"),
    "key of an unknown service": ('MAPS_KEY = "@@"', "use(MAPS_KEY)"),
    "bytes": ('SIGNING_KEY = b"@@"', "use(SIGNING_KEY)"),
    "list": ('API_KEYS = ["@@"]', "use(API_KEYS)"),
    "passphrase": ('PASSPHRASE = "horse @@ staple battery"', "use(PASSPHRASE)"),
    "header": ('HEADERS = {"Authorization": "Token @@"}', "use(HEADERS)"),
    "nested entry": ('ALL = [{"db": {"password": "@@"}}]', "use(ALL)"),
    "made from a secret": ('TOKEN = "@@"\nLINE = "Token " + TOKEN', "use(LINE)"),
    "plain name, secret use": ('VALUE = "@@"', "use(api_key=VALUE)"),
    "plain attribute, secret use": ('box = Mail("@@", "")', 'use({"X-Api-Key": box.user})'),
    "plain name, secret parameter": ('VALUE = "@@"', 'connect("ann", VALUE)'),
    "URL password": ('URL = "postgresql://app:@@@db/app"', "use(URL)"),
    "URL user": ('URL = "https://@@@errors.example/1"', "use(URL)"),
    "URL query": ('URL = "https://maps.example/?q=1&key=@@"', "use(URL)"),
    "connection string": ('DSN = "Server=db;Password=@@;"', "use(DSN)"),
    "webhook": ('HOOK = "https://hooks.slack.com/services/T1/B2/@@"', "use(HOOK)"),
    "shape in a prompt": ('PROMPT = "Call it with sk-@@ today."', "use(PROMPT)"),
    "type": ('settings = Settings(signer="@@")', "use(settings.signer, settings.model_dump())"),
    "model": ('llm = ChatOpenAI(model="m", api_key="@@")', "use(llm)"),
    "model header": ('llm = ChatOpenAI(api_key="k", default_headers={"x": "@@"})', "use(llm)"),
    "library client": ('http = httpx.Client(headers={"x": "@@"})', "use(http)"),
    "attribute": ('client = Client("eu", "@@")', 'use(client, client.login("a", ""))'),
    "dataclass": ('mail = Mail("ann", "@@")', "use(mail)"),
    "partial": ('dial = functools.partial(connect, "ann", "@@")', "dial()"),
    "handed on under a plain name": (
        'TOKEN = "@@"\ndial = functools.partial(use, TOKEN)',
        "dial()",
    ),
    "handed on inside a text": (
        'os.environ["SOME_SERVICE_KEY"] = "@@"\n'
        'dial = functools.partial(use, ["Sign as " + os.environ["SOME_SERVICE_KEY"]])',
        "dial()",
    ),
    "default": ('def dial(token="@@"): return token', "dial()"),
    "getter": ('def get_api_key(): return "@@"', "use(get_api_key())"),
    "environment": ('os.environ["SOME_SERVICE_KEY"] = "@@"', 'use(os.getenv("SOME_SERVICE_KEY"))'),
    "environment at import": (
        'os.environ["SOME_SERVICE_KEY"] = "@@"\nSERVICE = os.environ["SOME_SERVICE_KEY"]',
        "use(SERVICE)",
    ),
    "literal keyword": ("", 'use(api_key="@@")'),
    "literal variable": ("", 'password = "@@"; use(password, password)'),
    "literal through a variable": ("", 'value = "@@"; use(value, token=value)'),
    "literal by position": ("", 'connect("ann", "@@")'),
    "literal to a constructor": ("", 'Client("eu", "@@")'),
    "literal to a login": ("", 'Client("eu", "").login("ann", "@@")'),
    "literal header": ("", 'use(headers={"Authorization": f"Bearer @@{state}"})'),
    "literal header pair": ("", 'use([("X-Api-Key", "@@")])'),
    "literal pair": ("", 'use(auth=("ann", "@@"))'),
    "literal fallback": ("", 'use(os.getenv("OTHER_API_KEY", "@@"))'),
    "literal comparison": ("", 'use(state.get("password") == "@@")'),
    "literal wrapped": ("", 'use(SecretStr("@@"))'),
    "literal URL": ("", 'use("redis://:@@@cache:6379")'),
    "literal passphrase": ("", 'use(passphrase="horse @@ staple")'),
}


@pytest.fixture(autouse=True)
def restored_environment(monkeypatch):
    monkeypatch.setenv("SOME_SERVICE_KEY", "")


def program(place, secret, result=1):
    before, inside = PLACES[place]
    text = f"{PREAMBLE}\n{before}\ndef node(state):\n    {inside}\n    return {{'out': {result}}}"
    return text.replace("@@", secret)


@pytest.mark.parametrize("place", PLACES)
def test_no_digest_and_no_text_depends_on_a_secret(place, load):
    first, second = (capture_of(load(program(place, s)).node).body for s in (FIRST, SECOND))

    # A phrase may be anything under a secret's name, so it counts by a digest.
    assert (first == second) is ("passphrase" not in place)
    assert FIRST not in stored(first)


def test_the_id_of_a_price_counts_though_it_is_called_a_key(load):
    source = 'PRICE_KEY = "price_{}"\ndef node(state): return dict(out=PRICE_KEY.upper())'
    first, second = (capture_of(load(source.format(s)).node).body for s in (FIRST, SECOND))

    assert first != second


def everything_in(path):
    """The file's bytes, and its fingerprints, which are compressed there."""
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        rows = db.execute("SELECT body, digest FROM vs_prints").fetchall()
    codec = Codec()
    return b"".join([path.read_bytes(), *(unframe(codec, *row) for row in rows)])


def test_a_secret_is_in_neither_the_database_nor_the_refusal(load, tmp_path):
    def node_of(result):
        nodes = [load(program(place, FIRST, result)).node for place in PLACES]
        return lambda state: {"out": [node(state) for node in nodes]}

    path = tmp_path / "runs.db"
    with ValidatedSaver(path) as saver:
        paused(node_of(1), saver)
        edited = graph_of(node_of(2), saver)
        with pytest.raises(StaleCheckpointError) as refusal:
            edited.invoke(None, CONFIG)
        saver.accept(edited, CONFIG, reason="Only the number changed.")

    said = f"{refusal.value} {refusal.value.report.to_dict()}"
    assert "<secret>" in said
    assert FIRST not in said
    kept = everything_in(path)
    assert b"postgresql://app:<secret>@db/app" in kept
    assert FIRST.encode() not in kept


@pytest.mark.parametrize("place", ["literal keyword", "literal wrapped", "literal URL", "header"])
def test_code_without_source_keeps_its_secrets_too(place):
    def compiled(secret):
        namespace = {"__name__": "generated"}
        exec(compile(program(place, secret), "<generated>", "exec"), namespace)
        return capture_of(namespace["node"]).body

    assert compiled(FIRST) == compiled(SECOND)


def test_a_secret_that_comes_with_each_run(saver):
    def node(state, config, runtime):
        return {"out": len(config["configurable"]["user_token"] + runtime.context["database"])}

    def printed(secret):
        values = {"context": {"database": f"mysql://app:{secret}@db"}}
        graph = graph_of(node, saver)
        return Capturer().graph(graph, configurable={"user_token": secret}, **values)

    first, second = (printed(secret).nodes["work"].ambient for secret in (FIRST, SECOND))

    assert first == second
    assert FIRST not in stored(first)
    assert "mysql" not in stored(first)


def test_config_hash_leaves_secrets_out_even_when_asked_for_them():
    first, second = ({"api_key": s, "url": f"redis://:{s}@cache"} for s in (FIRST, SECOND))

    assert config_hash(first) == config_hash(second)
    assert config_hash(first, ["api_key", "url"]) == config_hash(second, ["api_key", "url"])


@pytest.mark.parametrize("name", ["OPENAI_API_KEY", "dbPassword", "X-Auth-Token", "client_secret"])
def test_names_of_secrets(name):
    assert is_secret_name(name)


@pytest.mark.parametrize("name", ["max_tokens", "stop_token", "password_prompt", "key", "author"])
def test_names_that_only_sound_secret(name):
    assert not is_secret_name(name)


@pytest.mark.parametrize("unit", ["://", "a=", "sk-", "Bearer ", "eyJ", "-----BEGIN ", "://a:"])
def test_a_megabyte_of_near_misses_is_scrubbed(unit):
    """A pattern that backtracked would run into the test's time limit."""
    assert scrub(unit * (1_000_000 // len(unit)) + " x://a:hidden@b").endswith("x://a:<secret>@b")
