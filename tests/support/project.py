"""A small project in a folder of its own, and the command run there."""

import importlib
import json
import linecache
import sys
import textwrap

import pytest
from typer.testing import CliRunner

from langgraph_validated_saver.cli.app import app

APP = '''
import operator
from pathlib import Path
from typing import Annotated, TypedDict

from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from langgraph_validated_saver import ValidatedSaver, declare, progress

PROMPT = """Answer the customer.
Be brief."""
SOURCE = "the handbook"


class State(TypedDict, total=False):
    topic: str
    facts: str
    draft: str
    ok: str


def research(state):
    return {"facts": f"{state['topic']} in {SOURCE}"}


def write(state):
    return {"draft": f"{PROMPT} {state['facts']}"}


def review(state):
    return {"ok": interrupt(f"Send {len(state['draft'])} letters?")}


def send(state):
    return {}


builder = StateGraph(State).add_sequence([research, write, review, send])
builder.add_edge(START, "research")
graph = builder.compile(checkpointer=ValidatedSaver(DATABASE))
'''


class Project:
    def __init__(self, folder, database):
        self.folder, self.database = folder, database
        self._savers = []
        self.write("shop.py", APP.replace("DATABASE", repr(database)))

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(textwrap.dedent(text), "utf-8")

    def edit(self, old, new):
        text = (self.folder / "shop.py").read_text("utf-8")
        assert old in text
        self.write("shop.py", text.replace(old, new))

    def append(self, text):
        self.write("shop.py", (self.folder / "shop.py").read_text("utf-8") + textwrap.dedent(text))

    def forget(self):
        """As in a new process, the next import reads the files as they are now."""
        for name, module in list(sys.modules.items()):
            if str(vars(module).get("__file__")).startswith(str(self.folder)):
                del sys.modules[name]
        importlib.invalidate_caches()
        linecache.clearcache()

    def load(self):
        self.forget()
        module = importlib.import_module("shop")
        self._savers.append(module.graph.checkpointer)
        return module

    def pause(self, *thread_ids, **options):
        graph = self.load().graph
        for name in thread_ids:
            graph.invoke({"topic": "refunds"}, self.config(name), **options)
        return graph

    @staticmethod
    def config(thread_id):
        return {"configurable": {"thread_id": thread_id}}

    def run(self, *arguments, status=0, answer=None, db=True):
        self.forget()
        environment = {"VALIDATED_SAVER_DB": self.database if db else None}
        result = CliRunner().invoke(app, arguments, answer, environment, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    def json(self, *arguments, **options):
        def refuse(constant):
            raise AssertionError(f"{constant} is not JSON")

        return json.loads(self.run(*arguments, "--json", **options).stdout, parse_constant=refuse)

    def files(self):
        return {path.name for path in self.folder.iterdir()}

    def close(self):
        for saver in self._savers:
            saver.close()
        self.forget()


@pytest.fixture
def project(request, tmp_path, monkeypatch):
    """On SQLite, or on each database for a test that also takes `database`."""
    each = "database" in request.fixturenames
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    project = Project(tmp_path, request.getfixturevalue("database") if each else "runs.db")
    yield project
    project.close()
