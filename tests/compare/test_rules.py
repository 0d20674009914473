"""Each rule's condition: an edit that it lets pass, beside one that it must not."""

import textwrap

import pytest

from langgraph_validated_saver.compare import rules
from langgraph_validated_saver.compare.code.rewriting import Rule
from tests.compare.programs import differences

HEAD = """
import asyncio, functools, logging, io, smtplib, time
from contextlib import redirect_stdout, suppress
import httpx

log = logging.getLogger("app")
OPTIONS = {"timeout": 5, "follow_redirects": True}
TIMEOUT, MAX_RETRIES, HOST = 5, 3, "one.example"

def discount(order, rate):
    order["total"] *= 1 - rate
    return order["total"]
def describe(order):
    return f"{len(order)} items"
def fetch(url, timeout=10):
    return httpx.get(url, timeout=timeout)
def connect(host):
    return httpx.Client(host=host)
def twice(function):
    def wrapper(*args, **kwargs):
        with suppress(OSError):
            return function(*args, **kwargs)
        return function(*args, **kwargs)
    return wrapper
patient = twice(fetch)
def total(rows):
    log.info("summing")
    return sum(rows)
def client(**options):
    return httpx.Client(**options)
def is_late(seconds, timeout=10):
    return seconds > timeout
def require(order):
    log.debug("order %s", order["id"])
class Findings:
    def __init__(self): self.items = []
    def error(self, text): self.items.append(text)
"""
RETRY = """
for attempt in range(MAX_RETRIES):
    try:
        return httpx.get(s["url"])
    except httpx.HTTPError:
        log.warning("attempt %d", attempt)
        if attempt == MAX_RETRIES - 1:
            raise
        time.sleep(2**attempt)
"""
COUNTED_RETRY = """
attempts = 0
delay = TIMEOUT
while attempts < MAX_RETRIES:
    try:
        return httpx.get(s["url"])
    except httpx.HTTPError:
        attempts += 1
        time.sleep(delay)
        delay *= 2
raise RuntimeError(f"Gave up after {MAX_RETRIES} attempts")
"""

# A node's body, a text in the program, and what takes its place.
HARMLESS = {
    "a pure helper in a log line": ("log.info('a')\nreturn s", "'a')", "describe(s))"),
    "a lookup in a log line": ("log.info('a')\nreturn s", "'a')", "s['user']['name'])"),
    "a log line in a broad try": (
        "try:\n    r = fetch(s['url'])\n    log.info('a')\nexcept Exception:\n    return 0",
        "'a')",
        "'%s gave %s in %d ms', s['url'], r.status_code, int(r.elapsed * 1000))",
    ),
    "the words beside a call in a log line": ("log.info('now', discount(s, 0.1))", "now", "is"),
    "a timeout for a library": ("return httpx.get('/', timeout=TIMEOUT)", "= 5, 3", "= 9, 3"),
    "a timeout through a helper": ("return fetch('/', 7)", "7", "8"),
    "a helper's default timeout": ("return fetch('/')", "url, timeout=10", "url, timeout=20"),
    "a timeout in a spread table": ("return httpx.get('/', **OPTIONS)", '": 5', '": 9'),
    "a host for a library": ("return connect(HOST)", "one.example", "two.example"),
    "the bound of a retry loop": (RETRY, "= 5, 3", "= 5, 6"),
    "the limit and the wait of a counted retry": (COUNTED_RETRY, "= 5, 3", "= 6, 6"),
    "a timeout among a helper's keywords": ("return client(timeout=7, http2=True)", "7", "8"),
    "a host by position": ("return smtplib.SMTP(HOST, 587)", "one.example", "two.example"),
    "a key in a query": ("return httpx.get('/', params={'api_key': HOST})", "one.ex", "two.ex"),
    "a timeout through a retrying decorator": ("return patient('/')", "t('/')", "t('/', 9)"),
    "an argument by keyword": ("return discount(s, 0.1)", "s, 0.1", "rate=0.1, order=s"),
    "a name for a piece of a text": ("return f'at one.example: {s}'", "one.example: ", "{HOST}: "),
    "an unread input": ("return 1", "    return 1", "    text = s['text']\n    return 1"),
    "named fields of a text": ("return '{a}!'.format(a=s)", "'{a}!'.format(a=s)", "f'{s}!'"),
}
MEANINGFUL = {
    "a call in a log line": ("log.info('now %s', discount(s, 0.1))\nreturn s", "0.1", "0.5"),
    "the helper that a log line calls": ("print(discount(s, 0.1))\nreturn s", "1 - rate", "rate"),
    "a call in a logged f-string": ("log.info(f'{s}')\nreturn s", "{s}", "{discount(s, 1)}"),
    "a call behind a condition": ("log.info(s and discount(s, 1))\nreturn s", "s and", "s or"),
    "an iterator that a log line uses up": (
        "rows = iter(s['rows'])\nlog.info('a')\nreturn list(rows)",
        "'a')",
        "list(rows))",
    ),
    "an iterator that a helper's log line uses up": (
        "return total(row for row in s)",
        '"summing"',
        "list(rows)",
    ),
    "what is printed into a result": (
        "with redirect_stdout(io.StringIO()) as out:\n    print('a')\nreturn out.getvalue()",
        "'a'",
        "'b'",
    ),
    "an unread value under a broad try": (
        "try:\n    n = len(s['a'])\nexcept Exception:\n    return 0\nreturn 1",
        "n = len",
        "n = sorted",
    ),
    "a token for an unknown object": ("return s['wallet'].pay(token='USDC')", "USDC", "WETH"),
    "a host for a prompt": ("return s['t'].aformat_messages(host=HOST)", "one.ex", "two.ex"),
    "a conversion that is only logged": ("n = int(s['n'])\nlog.info(n)", "int(s", "float(s"),
    "a lookup whose error is caught": (
        "try:\n    log.info(s['a'])\nexcept KeyError:\n    return 0\nreturn 1",
        "s['a']",
        "s['b']",
    ),
    "a lookup whose error is suppressed": (
        "with suppress(KeyError):\n    print(s['a'])\n    return 1",
        "s['a']",
        "s['b']",
    ),
    "a lookup whose error a caller catches": (
        "try:\n    require(s)\nexcept KeyError:\n    return 0\nreturn 1",
        'order["id"]',
        'order["sku"]',
    ),
    "an unread lookup": ("row = s['row']\n_ = row['id']\nreturn row", "row['id']", "row['sku']"),
    "an object that is only called log": (
        "log = Findings()\nlog.error('a')\nreturn log.items",
        "'a'",
        "'b'",
    ),
    "printing to a file": ("print('a', file=s['file'])", "'a'", "'b'"),
    "a timeout that decides": ("return is_late(s['age'], timeout=7)", "7", "8"),
    "a default timeout that decides": ("return is_late(s['age'])", "timeout=10", "timeout=20"),
    "a timeout in a result": ("return dict(timeout=TIMEOUT)", "= 5, 3", "= 9, 3"),
    "a table that is also returned": ("httpx.get('/', **OPTIONS)\nreturn OPTIONS", '": 5', '": 9'),
    "a host in a question": ("return s['t'].format(host=HOST)", "one.example", "two.example"),
    "a host from the state": ("return httpx.Client(host=s['a'])", "s['a']", "s['b']"),
    "a host from the state through a helper": ("return connect(s['a'])", "s['a']", "s['b']"),
    "a timeout bound for a helper": ("return functools.partial(is_late, timeout=7)", "7", "8"),
    "retries that count the results": (
        "for _ in range(MAX_RETRIES):\n    try:\n        return s['f']()\n"
        "    except OSError:\n        s['errors'].append(1)",
        "= 5, 3",
        "= 5, 6",
    ),
    "attempts that are returned": (
        COUNTED_RETRY.replace("httpx.get(", "(attempts, "),
        "5, 3",
        "5, 6",
    ),
    "a loop that searches": (
        "for i in range(MAX_RETRIES):\n    try:\n        return int(s['a'][i])\n"
        "    except ValueError:\n        pass",
        "= 5, 3",
        "= 5, 6",
    ),
    "a read moved across an effect": (
        "left = discount(s, 0.1)\nreturn s['total'], left",
        "    left = discount(s, 0.1)\n    return s['total'], left",
        "    return s['total'], discount(s, 0.1)",
    ),
    "a read moved across a write, beside an unread entry": (
        "unread = s['b']\nold = s['a']\ns['a'] = 1\nreturn old",
        "return old",
        "return s['a']",
    ),
    "arguments that swap their names": (
        "return s['call'](is_late)",
        "seconds, timeout=10):\n    return seconds > timeout",
        "timeout, seconds=10):\n    return timeout > seconds",
    ),
    "a variable that locals() shows": ("a = 1\nreturn s['t'].format(**locals())", "a = 1", "a = 2"),
    "the docstring of an inner tool": (
        "def look(q):\n    'Finds.'\nreturn s['model'].bind_tools([look])",
        "Finds",
        "Deletes",
    ),
    "an import that is tried": (
        "try:\n    import json\nexcept ImportError:\n    return 0\nreturn 1",
        "import json",
        "import ujson",
    ),
}


def program(body):
    return f"{HEAD}\ndef node(s):\n{textwrap.indent(body.strip(), '    ')}\n"


@pytest.mark.parametrize(("body", "old", "new"), HARMLESS.values(), ids=HARMLESS)
def test_a_harmless_edit_passes(edited, body, old, new):
    assert not edited(program(body), old, new)


@pytest.mark.parametrize(("body", "old", "new"), MEANINGFUL.values(), ids=MEANINGFUL)
def test_a_meaningful_edit_counts(edited, body, old, new):
    assert edited(program(body), old, new)


def test_every_rule_is_in_the_list_and_says_what_it_equates():
    modules = [
        one for one in vars(rules).values() if getattr(one, "__package__", "") == rules.__name__
    ]
    defined = {one for module in modules for one in vars(module).values() if type(one) is Rule}

    assert defined == set(rules.RULES)
    assert all(one.rewrite.__doc__ for one in rules.RULES)


@pytest.mark.slow
def test_a_long_function_and_a_long_chain_of_calls_are_compared(load):
    lines = "".join(f"    v{n + 1} = step0(v{n}, {n})\n    print(v{n})\n" for n in range(500))
    steps = "".join(f"def step{n}(a, b): return step{n + 1}(b, a)\n" for n in range(400))
    source = f"{steps}def step400(a, b): return a\ndef node(v0):\n{lines}    return v500\n"
    before = load(source).node

    assert not differences(before, load(source.replace("print(", "print('now', ")).node)
    changed = differences(before, load(source.replace("return a\n", "return b\n")).node)
    assert [one.name for one in changed] == ["step400"]
