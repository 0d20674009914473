"""A wrong call exits with 2, names the cause, and leaves no file behind."""

import os
import re
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from langgraph_validated_saver.cli.app import app
from tests.support.processes import ROOT

WITH_A_DATABASE = [
    "check shop:graph",
    "threads",
    "show t",
    "output t write",
    "plan shop:graph t",
    "rerun shop:graph t --yes",
    "accept shop:graph t --reason fine --yes",
    "invalidate t --yes",
    "prune --older-than 1d --yes",
    "verify",
    "export out.db",
]


@pytest.mark.parametrize("line", WITH_A_DATABASE)
def test_a_wrong_database_is_neither_created_nor_changed(project, line):
    project.write("notes.txt", "not a database " * 20)
    project.write("empty.db", "")
    for path, words in [
        ("rnus.db", "no database at"),
        ("no/such.db", "no database at"),
        ("notes.txt", "cannot be read as a SQLite database"),
        ("empty.db", "no tables of a ValidatedSaver"),
        (".", "not a file"),
        (":memory:", "in memory"),
        ("mysql://localhost/runs", "not supported"),
    ]:
        assert words in project.run(*line.split(), "--db", path, status=2).stderr
    assert project.files() == {"shop.py", "notes.txt", "empty.db"}
    assert Path("empty.db").read_bytes() == b""


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("check shpo:graph", "no module 'shpo'"),
        ("check shop:grahp", "Did you mean graph?"),
        ("check shop:PROMPT", "gives a str"),
        ("check shop:write", "needs the argument 'state'"),
        ("check shop:", "names no object"),
        ("check .shop:graph", "not a module"),
        ("check missing.py:graph", "no file"),
        ("check raises:graph", "KeyError: 'NO_SUCH_KEY' (raises.py, line 2)"),
        ("check needs:graph", "No module named 'no_such_library'"),
        ("check typo:graph", "SyntaxError"),
        ("check exits:graph", "SystemExit"),
        ("check unfinished:graph", "Compiling unfinished:graph raised"),
        ("check shop:graph --context {", "not JSON"),
        ("check shop:graph --context [1]", "JSON object"),
        ("check shop:graph --context @none.json", "cannot be read"),
        ("fingerprint shop:graph nope", "It has: research"),
        ("threads --status waiting", "Use one of running"),
        ("threads --idle-for 3", "a number and a unit"),
        ("threads --after x", "--after"),
        ("threads --limit -1", "Invalid value"),
        ("threads --schema s", "--schema applies"),
        ("show nope", "validated-saver threads"),
        ("show t shop:graph", "--graph"),
        ("show t --html --json", "Choose one"),
        ("show t --html no/page.html", "cannot be written"),
        ("show t --html runs.db", "is no page"),
        ("output nope write", "No such thread"),
        ("plan shop:graph", "--all"),
        ("plan shop:graph t --all", "not both"),
        ("plan shop:graph t nope", "No thread 'nope'"),
        ("plan shop:graph t --allow nope", "--allow names 'nope'"),
        ("plan shop:graph --all --allow nope", "'nope'"),
        ("plan shop:graph --all --changed nope", "'nope'"),
        ("rerun shop:graph --all --input {}", "Name the threads"),
        ("accept shop:graph t", "--reason"),
        ("accept shop:graph t --reason x --rename a", "OLD=NEW"),
        ("accept shop:graph t --reason x --migrate shop:PROMPT", "takes a function"),
        ("prune", "--older-than"),
        ("import none.db --db new.db", "no database at"),
        ("import runs.db nope --db new.db", "No thread 'nope'"),
        ("import runs.db --db no/new.db", "no folder"),
        ("import runs.db", "no tables of a stock saver"),
        ("export out.db nope", "No thread 'nope'"),
        ("export shop.py", "cannot be read as a SQLite database"),
        ("frobnicate", "No such command"),
    ],
)
def test_a_mistake_is_explained(project, line, words):
    project.pause("t").checkpointer.close()
    project.edit("Be brief", "Be warm")
    project.write("raises.py", "import os\nos.environ['NO_SUCH_KEY']")
    project.write("needs.py", "import no_such_library")
    project.write("typo.py", "def (")
    project.write("exits.py", "raise SystemExit(0)")
    project.write("unfinished.py", "import langgraph.graph as g\ngraph = g.StateGraph(dict)")
    before = project.files()

    assert words in project.run(*shlex.split(line), status=2).stderr
    assert project.files() == before


def test_no_database_at_all(project):
    assert "VALIDATED_SAVER_DB" in project.run("threads", db=False, status=2).stderr
    assert "no database at" in project.run("check", "shop:graph", db=False, status=2).stderr
    assert project.files() == {"shop.py"}


def test_no_password_is_printed(project, postgres_url):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"postgresql://me:hunter2@127.0.0.1:{unheard.getsockname()[1]}/runs"
        assert "hunter2" not in project.run("threads", "--db", url, status=2).output
    project.pause("t")
    project.edit("Be brief", "Be warm")
    project.run("import", "runs.db", "--db", postgres_url)
    assert "--db URL" in project.run("check", "shop:graph", "--db", postgres_url, status=1).stdout


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_the_installed_command_shows_a_bar_on_a_terminal(project):
    project.pause("t")
    project.edit("Be brief", "Be warm")
    command = [Path(sys.executable).with_name("validated-saver"), "check", "shop:graph", "--json"]
    ours, theirs = os.openpty()
    with open(ours, "rb", buffering=0) as screen, open(theirs, "wb") as terminal:
        environment = {**os.environ, "TERM": "xterm", "VALIDATED_SAVER_DB": "runs.db"}
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, env=environment)
        terminal.write(b"\n")
        terminal.flush()
        assert b"Checking" in screen.read(65536)
    assert done.returncode == 1 and done.stdout.startswith(b'{\n  "stale": 1')


def test_every_command_and_option_is_documented():
    page = (ROOT / "docs" / "cli.md").read_text("utf-8")
    sections = dict(re.findall(r"^#+ ([^\n]+)\n(.*?)(?=^##|\Z)", page, re.MULTILINE | re.DOTALL))
    shared = sections["Shared options"]
    group = typer.main.get_command(app)
    real = {option for one in group.params for option in one.opts} | {"--help"}
    for name, command in group.commands.items():
        text = sections[name] + shared
        options = {o for one in command.params for o in one.opts + one.secondary_opts if "--" in o}
        assert options - set(re.findall(r"--[\w-]+", text)) == set(), name
        real |= options
    assert set(re.findall(r"--[a-z][\w-]+", page)) == real
