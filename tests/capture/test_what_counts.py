"""Nothing in memory is passed over, and what differs only between processes is no change."""

import datetime
import sys
from unittest import mock

import pytest
from langgraph.graph import START, StateGraph

from langgraph_validated_saver.capture import Capturer
from langgraph_validated_saver.capture.schema import Fact
from langgraph_validated_saver.compare import compare
from tests.capture.programs import CONFIG, State, capture_of, differences, paused

TODAY = datetime.date.today()

# Each program has `@@` where the edit is, and a `node` or else an expression for it to return.
COUNTS = {
    "template in a DictLoader": """
        import jinja2
        PROMPTS = jinja2.Environment(loader=jinja2.DictLoader({"offer": "@@ EUR"}))
        OUT = 'PROMPTS.get_template("offer").render()'""",
    "filter of a Jinja environment": """
        import jinja2
        PROMPTS = jinja2.Environment()
        PROMPTS.filters["net"] = lambda price: price - @@
        OUT = 'PROMPTS.from_string(state["text"]).render()'""",
    "number in a Jinja template": """
        import jinja2
        OFFER = jinja2.Template("{% if score > @@ %}Yes{% endif %}")
        OUT = 'OFFER.render(score=1)'""",
    "array": """
        import array
        RATES = array.array("d", [1, @@])
        OUT = 'RATES[int(state["score"])]'""",
    "large NumPy array": """
        import numpy
        RATES = numpy.zeros(400_000)
        RATES[-1] = @@
        OUT = 'float(RATES.sum())'""",
    "NumPy array of texts": """
        import numpy
        NAMES = numpy.array(["a", "@@"], dtype=object)
        OUT = 'list(NAMES)'""",
    "a library's data object": """
        import ipaddress
        ALLOWED = ipaddress.ip_network("10.@@.0.0/16")
        OUT = 'str(ALLOWED)'""",
    "a library's helper with settings": """
        import textwrap
        SHORT = textwrap.TextWrapper(width=@@)
        OUT = 'SHORT.fill(state["text"])'""",
    "function after a wide table": """
        ROWS = {f"row {r}": {f"field {n}": n for n in range(30)} for r in range(170)}
        def price(row): return row["field 1"] * @@
        OUT = 'price(ROWS[state["text"]])'""",
    "1,200 objects": """
        class Rule:
            def __init__(self, limit): self.limit = limit
        RULES = [Rule(1) for _ in range(1199)] + [Rule(@@)]
        OUT = 'sum(rule.limit for rule in RULES)'""",
    "method of 1,200 objects": """
        class Rule:
            def limit(self): return @@
        RULES = [Rule() for _ in range(1200)]
        OUT = 'sum(rule.limit() for rule in RULES)'""",
    "globals() by a prefix": """
        def rate_gold(): return @@
        OUT = 'globals()["rate_" + state["text"]]()'""",
    "globals() by any name": """
        gold = @@
        OUT = 'globals().get(state["text"])'""",
    "the module itself": """
        import sys
        def gold(): return @@
        OUT = 'getattr(sys.modules[__name__], state["text"])()'""",
    "eval": """
        def gold(): return @@
        OUT = 'eval(state["text"])'""",
    "getattr on an object": """
        class Rates:
            def gold(self): return @@
        RATES = Rates()
        OUT = 'getattr(RATES, state["text"])()'""",
    "getattr on a new object": """
        class Rates:
            def gold(self): return @@
            def of(self, tier): return getattr(self, tier)()
        OUT = 'Rates().of(state["text"])'""",
    "__repr__ of a new object": """
        class Order:
            def __repr__(self): return "order of @@"
        OUT = 'f"Check {Order()}"'""",
    "__repr__ in a list": """
        class Order:
            def __repr__(self): return "order of @@"
        ORDERS = [Order()]
        OUT = 'str(ORDERS)'""",
    "private attribute": """
        class Cart:
            def __init__(self): self.__fee = @@
            def fee(self): return self.__fee
        CART = Cart()
        OUT = 'CART.fee()'""",
    "under a spy": """
        from unittest import mock
        price = mock.Mock(wraps=lambda: @@)
        OUT = 'price()'""",
    "assistant of a RemoteGraph": """
        from langgraph.pregel.remote import RemoteGraph
        node = RemoteGraph("agent-@@", url="http://127.0.0.1:9")""",
    "pydantic 1 schema": """
        from pydantic.v1 import BaseModel, Field
        class Answer(BaseModel):
            text: str = Field(description="At most @@ words.")
        OUT = 'state["out"].with_structured_output(Answer)'""",
    "Chinese sentence under a setting's name": """
        REPLIES = {"timeout": "请求超时，请等@@秒。"}
        OUT = 'REPLIES[state["text"]]'""",  # noqa: RUF001
    "Thai sentence under a secret's name": """
        REPLIES = {"password": "รหัสผ่านหมดอายุใน@@วัน"}
        OUT = 'REPLIES[state["text"]]'""",
    "text after a masked URL": """
        PROMPT = "请访问 https://maps.example/?key=abc。期限为@@天。"
        OUT = 'PROMPT'""",
    "a last word in another script": """
        token_цена = @@
        OUT = 'token_цена'""",
    "host in a result": """
        TARGET_HOST = "db@@.internal"
        OUT = 'f"Migrate {TARGET_HOST}"'""",
    "timeout of a plan that is returned": """
        import dataclasses
        @dataclasses.dataclass
        class Plan:
            timeout: int
        PLAN = Plan(@@)
        OUT = 'PLAN'""",
    "prompt that is fetched by a secret's name": """
        TEXTS = dict([("password", "Tell them to wait @@ days, please")])
        def text_for(topic): return TEXTS[topic]
        PROMPT = text_for("password")
        OUT = 'PROMPT'""",
    "settings that go into the state": """
        from pydantic import BaseModel
        class Config(BaseModel):
            tone: int = 1
        CONFIG = Config(tone=@@)
        OUT = 'CONFIG'""",
    "settings that a library's function reads": """
        import pickle
        class Settings:
            tone = 1
        SETTINGS = Settings()
        SETTINGS.tone = @@
        OUT = 'pickle.dump(SETTINGS, state["file"])'""",
    "settings that a library's class reads": """
        from email.message import Message
        from pydantic import BaseModel
        class MailConfig(BaseModel):
            max_line_length: int = @@
        MAIL = MailConfig()
        OUT = 'Message(policy=MAIL).as_string()'""",
    "settings that a library's object reads": """
        import dataclasses, pprint
        @dataclasses.dataclass
        class Settings:
            tone: int
        SETTINGS, PRINTER = Settings(@@), pprint.PrettyPrinter()
        OUT = 'PRINTER.pformat(SETTINGS)'""",
    "new settings that go into the state": """
        from pydantic import BaseModel
        class Config(BaseModel):
            tone: int = @@
        def node(state):
            config = Config()
            return {"out": config}""",
    "setting that only a template names": """
        import jinja2
        class Settings:
            tone = @@
        PROMPT, SETTINGS = jinja2.Template("Be {{ it.tone }}."), Settings()
        OUT = 'PROMPT.render(it=SETTINGS)'""",
    "address that looks like a key, in a question": """
        from langgraph.types import interrupt
        PAYOUT_TOKEN = "EPjFWdd5AufqSSqeM2qN1xzybapC8G4wEGGkZwyTDt@@v"
        OUT = 'interrupt(f"Pay in {PAYOUT_TOKEN}?")'""",
    "address that looks like a key, in an update": """
        def node(state): return {"token": "EPjFWdd5AufqSSqeM2qN1xzybapC8G4wEGGkZwyTDt@@v"}""",
    "docstring in a prompt": """
        def look_up(): "Finds @@ orders."
        ACTIONS = [look_up]
        OUT = '[action.__doc__ for action in ACTIONS]'""",
    "default of a context variable": """
        import contextvars
        LIMIT = contextvars.ContextVar("limit", default=@@)
        OUT = 'LIMIT.get()'""",
    "view of a dict": """
        RATES = {"gold": @@}.values()
        OUT = 'list(RATES)'""",
    "method of a metaclass": """
        class Rated(type):
            def rate(cls): return @@
        class Gold(metaclass=Rated): pass
        OUT = 'Gold.rate()'""",
    "generator": """
        def rates():
            while True: yield @@
        RATES = rates()
        OUT = 'next(RATES)'""",
    "variable that is expanded": """
        import os
        os.environ["POET_WORDS"] = "@@"
        OUT = 'os.path.expandvars("Use $POET_WORDS words.")'""",
    "first value of a counter": """
        used = @@
        def node(state):
            global used
            used += 1
            return {"out": used}""",
    "first value of an entry that the node writes": """
        BUDGET = {"left": @@}
        def node(state):
            BUDGET["left"] -= 1
            return {"out": dict(BUDGET)}""",
    "head of a history in a closure": """
        def make(system):
            history = [system]
            def node(state):
                history.append(state["text"])
                return {"out": history}
            return node
        node = make("Use @@ words.")""",
    "list that a factory is given and the node appends to": """
        def make(history):
            return lambda state: history.append(state["text"]) or {"out": history}
        node = make(["Use @@ words."])""",
    "head of a history in an object": """
        class Bot:
            def __init__(self, system): self.history = [system]
            def __call__(self, state):
                self.history.append(state["text"])
                return {"out": self.history}
        def build(): return Bot("Use @@ words.")
        node = build()""",
    "function in a table that the node also adds to": """
        RATES = {}
        def register(function): RATES[function.__name__] = function
        @register
        def gold(): return @@
        OUT = 'RATES.setdefault(state["text"], int)()'""",
    "override of a global that a getter would fill": """
        active = None
        def current():
            global active
            if active is None:
                active = {"words": 1}
            return active
        def override(wishes):
            global active
            active = dict(wishes)
        class App:
            def __init__(self, words): override({"words": words})
        App(@@)
        OUT = 'current()["words"]'""",
    "variables gathered by their prefix": """
        import os
        os.environ["POET_WORDS"] = "@@"
        def of(role):
            return {k: v for k, v in os.environ.items() if k.startswith(role.upper())}
        OUT = 'of("poet")'""",
    "variable whose name is put together": """
        import os
        os.environ["POET_WORDS"] = "@@"
        def of(role): return os.environ[f"{role.upper()}_WORDS"]
        OUT = 'of("poet")'""",
}


@pytest.fixture(autouse=True)
def restored_environment(monkeypatch):
    monkeypatch.setenv("POET_WORDS", "")


def captured(load, source, number):
    """`OUT` becomes the node's code here, so that the programs above stay short."""
    head, _, expression = source.replace("@@", str(number)).partition("OUT = ")
    if expression:
        head += f"def node(state): return {{'out': {expression[1:-1]}}}"
    return capture_of(load(head).node).body


@pytest.mark.parametrize("kind", COUNTS)
def test_an_edit_counts_and_the_same_program_is_the_same(kind, load):
    before, again, after = (captured(load, COUNTS[kind], number) for number in (7, 7, 8))

    assert not compare(before, again)
    assert compare(before, after)


@pytest.mark.parametrize("kind", [kind for kind in COUNTS if "head of" in kind or "first" in kind])
def test_what_a_run_writes_does_not_make_its_own_thread_stale(kind, load, saver):
    graph = paused(load(COUNTS[kind].replace("@@", "7")).node, saver)

    assert not saver.check(graph, CONFIG).stale


@pytest.mark.parametrize("spelling", ["{!r}", "'{}'", "'Pay by {:%d %B %Y}.'"])
def test_a_literal_date_counts_although_it_is_today(spelling, load):
    source = "import datetime\nSTARTED = datetime.datetime.now()\nDUE = {}\nnode = lambda s: DUE"
    days = TODAY, TODAY + datetime.timedelta(1)

    assert differences(*(load(source.format(spelling.format(day))).node for day in days))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"tariff-2024.json"', '"tariff-2025.json"'),
        (repr(TODAY), repr(TODAY + datetime.timedelta(1))),
    ],
)
def test_a_literal_that_a_factory_is_given_is_not_taken_for_a_stamp(old, new, load):
    source = (
        "import datetime, uuid\n"
        "def scratch(): return f'{uuid.uuid4()}.json', datetime.date.today()\n"
        "def make(given): return lambda state: given\nnode = make(@@)"
    )

    assert differences(*(load(source.replace("@@", given)).node for given in (old, new)))


def test_an_unrelated_global_does_not_count_beside_a_name_with_a_prefix(load):
    source = (
        COUNTS["globals() by a prefix"].replace("@@", "1").replace("OUT", "FEE = @@\n        OUT")
    )

    assert not compare(captured(load, source, 7), captured(load, source, 8))


@pytest.mark.parametrize(
    ("field", "use"),
    [
        ("timeout", "Message(policy=SETTINGS)"),
        ("api_key", "Message(policy=SETTINGS)"),
        ("colour", "copy.copy(SETTINGS).tone"),
    ],
)
def test_a_setting_that_cannot_reach_a_result_through_a_library(field, use, load):
    source = (
        "import copy\nfrom email.message import Message\n"
        "class Settings:\n    tone = 1\n"
        "SETTINGS = Settings()\nSETTINGS.{} = {}\nnode = lambda state: {}"
    )

    assert not differences(*(load(source.format(field, value, use)).node for value in (7, 8)))


@pytest.mark.parametrize(
    "factory",
    ["int", "lambda: 50", "lambda: {'a': [1, 2, 3]}", "lambda: USUAL", "lambda: RULES.limit"],
)
def test_reading_a_defaultdict_is_no_change_and_editing_it_is(factory, load):
    source = (
        "import collections, types\nUSUAL, RULES = 5000, types.SimpleNamespace(limit=1.5)\n"
        f"LIMITS = collections.defaultdict({factory}, hotel=200)\n"
        "node = lambda state: LIMITS[state['text']]"
    )
    used, unused = load(source), load(source)
    used.node({"text": "taxi"})

    assert not differences(used.node, unused.node)
    assert differences(used.node, load(source.replace("200", "300")).node)


def test_an_entry_of_zero_counts_where_the_default_is_another(load):
    source = (
        "import collections\nLIMITS = collections.defaultdict(lambda: 50, {})\n"
        "node = lambda state: LIMITS[state['text']]"
    )

    assert differences(load(source.format("")).node, load(source.format("bar=0")).node)


def test_a_repr_that_nothing_formats_does_not_count(load):
    source = COUNTS["__repr__ in a list"].replace("str(ORDERS)", "len(ORDERS)")

    assert not compare(captured(load, source, 7), captured(load, source, 8))


@pytest.mark.parametrize("name", ['f"rates.{state[0]}"', "MODULES[state[0]]"])
def test_a_module_that_is_imported_by_a_computed_name(name, load, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "rates").mkdir()
    (tmp_path / "rates" / "__init__.py").touch()
    source = (
        "import importlib\nMODULES = {'gold': 'rates.gold'}\n"
        f"node = lambda state: importlib.import_module({name}).rate()"
    )

    def with_rate(rate):
        (tmp_path / "rates" / "gold.py").write_text(f"def rate():\n    return {rate}")
        return capture_of(load(source).node).body

    assert not compare(with_rate(7), with_rate(7))
    assert compare(with_rate(7), with_rate(8))
    assert "rates" not in sys.modules


@pytest.mark.parametrize(
    "tail", [b"# caf\xe9\n", b"DATA = '" + b"a" * 2_000_000 + b"'\n"], ids=["cp1252", "2 MB"]
)
def test_a_late_import_of_any_size_and_encoding(tail, load, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)

    def with_prompt(prompt):
        (tmp_path / "late.py").write_bytes(b"PROMPT = '%s'\n" % prompt + tail)
        return capture_of(load("def node(s):\n    import late\n    return late.PROMPT").node).body

    assert compare(with_prompt(b"Be brief."), with_prompt(b"Be warm."))


@pytest.mark.parametrize("depth", [26, 60])
def test_a_node_deep_in_subgraphs(depth):
    def nested(node):
        for _ in range(depth):
            node = StateGraph(State).add_node("in", node).add_edge(START, "in").compile()
        return Capturer().graph(node).nodes["/".join(["in"] * depth)].body

    assert compare(nested(lambda state: {"out": 7}), nested(lambda state: {"out": 8}))


def test_a_spy_is_no_change(load, saver, mocker):
    module = load("def price(): return 7\nnode = lambda state: {'out': price()}")
    graph = paused(module.node, saver)

    with mock.patch.object(module, "price", wraps=module.price):
        assert not saver.check(graph, CONFIG).stale
    mocker.spy(module, "price")
    assert not saver.check(graph, CONFIG).stale


def test_a_constant_path_under_the_working_folder_is_the_same_from_another(
    load, tmp_path, monkeypatch
):
    source = f"OUTBOX = {str(tmp_path / 'outbox')!r}\nnode = lambda state: OUTBOX"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PWD", str(tmp_path))
    before = capture_of(load(source).node)
    monkeypatch.chdir("/")

    assert before.body == capture_of(load(source).node).body
    assert before.paths == {str(tmp_path / "outbox")}


def test_a_timeout_in_a_database_url_is_no_change_and_its_database_is(load):
    source = "URL = 'postgresql://app@db/{}'\nnode = lambda state: print(len(URL) + 1) or URL"
    before, *others = (load(source.format(end)).node for end in ("a", "a?connect_timeout=5", "b"))

    assert [bool(differences(before, other)) for other in others] == [False, True]


def test_a_global_that_start_up_has_yet_to_set_is_marked(load):
    module = load(
        "llm = other = None\n"
        "def start():\n    global llm\n    llm = 1\n"
        "node = lambda state: [llm, other]"
    )

    items = capture_of(module.node).body.items()

    assert [item.name for item in items if Fact.UNSET in item.facts] == ["llm"]


def test_the_libraries_that_a_node_reaches_are_listed(load):
    module = load(
        "import queue, smtplib\nJOBS = queue.Queue()\n"
        "def node(state):\n    import socket\n    return smtplib.SMTP(), JOBS, socket.socket()"
    )

    assert capture_of(module.node).body.libraries() == {
        "queue.Queue",
        "smtplib.SMTP",
        "socket.socket",
    }
