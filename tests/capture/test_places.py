"""One program has one fingerprint, wherever and however it is loaded."""

import ast
import gc
import linecache
import shutil
import subprocess
import sys
import textwrap
import weakref
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from langgraph_validated_saver import StaleCheckpointError, ValidatedSaver
from tests.capture.programs import CONFIG, capture_of, differences, graph_of, paused
from tests.support.processes import ROOT, run_python

PACKAGE = {
    "shop/__init__.py": "",
    "shop/greeting.txt": "Dear customer,",
    "shop/texts.py": """
        from pathlib import Path

        HERE = Path(__file__).parent
        GREETING = (HERE / "greeting.txt").read_text()
        LABELS = {"new", "paid", "sent"}

        class Mailer:
            def __init__(self, folder):
                self.folder = folder

            def render(self, text, width=20):
                assert width > 0, "too narrow"
                return f"{GREETING} {text!r:>{width}} {self.folder.name}"
        """,
    "shop/nodes.py": """
        from . import texts

        mailer = texts.Mailer(texts.HERE / "outbox")

        def node(state):
            assert "text" in state and state["score"] >= 0
            known = [word for word in state["text"].split() if word in texts.LABELS]
            return {"out": [mailer.render(word) for word in known]}
        """,
}
SHOW = """
import sys
sys.path.insert(0, sys.argv[1])
from shop.nodes import node
from tests.capture.programs import capture_of
print(capture_of(node).body.digest, len(capture_of(node).body.items()))
"""


def write_package(folder):
    for name, text in PACKAGE.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))
    return folder


@pytest.fixture(scope="module")
def from_source(tmp_path_factory):
    shown = run_python(SHOW, write_package(tmp_path_factory.mktemp("source")))
    assert int(shown.split()[1]) > 4
    return shown


def test_another_folder_and_hash_seed(from_source, tmp_path):
    folder = write_package(tmp_path / "deep" / "er")

    assert run_python(SHOW, folder, cwd=tmp_path, env={"PYTHONHASHSEED": "77"}) == from_source


@pytest.mark.slow
def test_an_installed_wheel(from_source, tmp_path):
    wheel, target = tmp_path / "shop-1-py3-none-any.whl", tmp_path / "lib" / "site-packages"
    about = {
        "METADATA": "Metadata-Version: 2.1\nName: shop\nVersion: 1\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "RECORD": "",
    }
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, text in (
            PACKAGE | {f"shop-1.dist-info/{n}": t for n, t in about.items()}
        ).items():
            archive.writestr(name, textwrap.dedent(text))
    install = [sys.executable, "-m", "pip", "install", "--no-index", "--target", target, wheel]
    subprocess.run(install, check=True, capture_output=True)

    assert run_python(SHOW, target) == from_source


@pytest.mark.slow
def test_under_assertion_rewriting(from_source, tmp_path):
    write_package(tmp_path)
    (tmp_path / "conftest.py").write_text("import pytest\npytest.register_assert_rewrite('shop')")
    (tmp_path / "test_shop.py").write_text(
        "from shop.nodes import node\n"
        "from tests.capture.programs import capture_of\n"
        "def test_it():\n"
        "    assert '@pytest_ar' in node.__code__.co_names\n"
        f"    assert capture_of(node).body.digest == {from_source.split()[0]!r}\n"
    )
    script = "import pytest; raise SystemExit(pytest.main(['-q', '-p', 'no:cacheprovider']))"

    assert "1 passed" in run_python(script, cwd=tmp_path)


@pytest.mark.slow
def test_as_a_script_and_as_a_module(tmp_path):
    (tmp_path / "app.py").write_text(
        "import logging\n"
        "from tests.capture.programs import capture_of\n"
        "class Tone:\n"
        "    word = 'calm'\n"
        "def node(state):\n"
        "    return {'out': [Tone().word, logging.getLogger(__name__).level]}\n"
        "print(capture_of(node).body.digest)\n"
    )
    as_script = "import runpy; runpy.run_path('app.py', run_name='__main__')"

    assert run_python(as_script, cwd=tmp_path) == run_python(
        "import app", cwd=tmp_path, env={"PYTHONPATH": f"{ROOT}:{tmp_path}"}
    )


SOURCE = """
LIMIT = 3

def clean(text):
    return text.strip()

def node(state):
    return {"out": clean(state["text"])[:LIMIT]}
"""


def edit_on_disk(module):
    path = Path(module.__file__)
    path.write_text("\n\n" + path.read_text().replace("strip", "upper").replace("3", "4"))
    linecache.checkcache()


def test_a_file_edited_after_the_saver_was_made(load):
    expected, module = capture_of(load(SOURCE).node).body, load(SOURCE)
    with ValidatedSaver() as saver:
        edit_on_disk(module)
        graph = paused(module.node, saver)

        assert saver.fingerprint(graph).capture.nodes["work"].body == expected


@pytest.mark.parametrize("change", [edit_on_disk, lambda module: Path(module.__file__).unlink()])
def test_a_file_edited_before_anything_could_read_it(change, load):
    module = load(SOURCE)
    change(module)

    assert not differences(module.node, load(SOURCE).node)
    assert [
        d.name for d in differences(module.node, load(SOURCE.replace("strip", "upper")).node)
    ] == ["clean"]


def test_a_reloaded_module_counts_as_it_is_now(load, saver):
    module = load(SOURCE)
    graph = paused(module.node, saver)
    edit_on_disk(module)
    assert not saver.check(graph, CONFIG).stale

    shutil.rmtree(Path(module.__file__).parent / "__pycache__", ignore_errors=True)
    module.__spec__.loader.exec_module(module)

    assert {change.name for change in saver.check(graph, CONFIG).changes} == {"clean", "LIMIT"}


class Notebook:
    """Runs cells as IPython does: statement by statement, with the text only in `linecache`."""

    def __init__(self):
        self.names = {"__name__": "__main__", "_ih": [""]}

    def run(self, cell):
        self.names["_ih"].append(cell)
        name = f"<cell-{id(self)}-{len(self.names['_ih'])}>"
        linecache.cache[name] = len(cell), None, cell.splitlines(keepends=True), name
        for statement in ast.parse(cell).body:
            exec(compile(ast.Module([statement], []), name, "exec"), self.names)


def test_a_notebook(load, saver):
    notebook = Notebook()
    notebook.run(SOURCE)
    graph = paused(notebook.names["node"], saver)
    assert capture_of(notebook.names["node"]).body == capture_of(load(SOURCE).node).body

    notebook.run("def clean(words):\n    # The same, run again.\n    return words.strip()")
    assert not saver.check(graph, CONFIG).stale

    notebook.run("LIMIT = 5")
    with pytest.raises(StaleCheckpointError, match="LIMIT: 3 -> 5"):
        graph.invoke(None, CONFIG)

    notebook.run("LIMIT = 3\ndef clean(text):\n    return text.title()")
    with pytest.raises(StaleCheckpointError, match=r"\+ +return text.title\(\)"):
        graph.invoke(None, CONFIG)


def test_a_notebook_cell_that_reads_the_clock_is_run_again(saver):
    notebook, stamp = Notebook(), "import time\nRUN = f'run {time.monotonic()}'"
    notebook.run(stamp)
    notebook.run("def node(state):\n    return {'out': RUN}")
    graph = paused(notebook.names["node"], saver)
    notebook.run(stamp)

    assert not saver.check(graph, CONFIG).stale


def test_code_without_source_falls_back_to_its_instructions():
    def node_of(text):
        namespace = {"__name__": "generated"}
        exec(text, namespace)
        return namespace["node"]

    assert not differences(
        node_of(SOURCE),
        node_of("\n\n" + SOURCE.replace("text)", "words)").replace("text.", "words.")),
    )
    assert differences(node_of(SOURCE), node_of(SOURCE.replace("strip", "upper")))
    assert differences(node_of(SOURCE), node_of(SOURCE.replace("3", "4")))


PER_REQUEST = """
import sqlite3, threading, time, uuid
from langchain_core.language_models import FakeListChatModel
from langchain_core.tools import tool
from pydantic import BaseModel

def make_node(tone, request_id):
    connection, lock, started = sqlite3.connect(":memory:"), threading.Lock(), time.monotonic()
    llm, seen = FakeListChatModel(responses=["a", "b"]), []

    class Answer(BaseModel):
        text: str

    @tool
    def look(query: str) -> str:
        "Look it up."
        return query

    def node(state):
        with lock:
            seen.append(request_id)
        answer = Answer(text=tone + llm.invoke(look.invoke("q")).content)
        return {"out": [answer.text, connection is None, started > 0]}

    return node

def handle(tone):
    return make_node(tone, uuid.uuid4().hex)
"""


def test_a_graph_built_for_each_request_stays_fresh(load, saver):
    handle = load(PER_REQUEST).handle
    paused(handle("calm"), saver)

    assert not saver.check(graph_of(handle("calm"), saver), CONFIG).stale
    with pytest.raises(
        StaleCheckpointError, match=r'(?s)tone: "calm" -> "loud".*ignore=\["tone"\]'
    ):
        graph_of(handle("loud"), saver).invoke(None, CONFIG)


def test_graphs_built_for_each_request_are_let_go(load, saver):
    node = load(PER_REQUEST).handle("calm")
    saver.fingerprint(graph_of(node, saver))
    gone = weakref.ref(node)
    del node
    gc.collect()

    assert gone() is None


def test_lambdas_on_one_line_are_told_apart(load):
    source = "STEPS = [lambda: 'a', lambda: 'b', lambda x=0: x, lambda: 'c']\n"
    nodes = [load(f"{source}node = lambda s: {{'out': STEPS[{n}]()}}").node for n in range(4)]

    def last_code_of(node):
        return [item.text for item in capture_of(node).body.items() if item.is_code][-1]

    shown = [last_code_of(node).split()[-1] for node in nodes]

    assert shown == ["'a'", "'b'", "x", "'c'"]


def test_a_new_variable_in_a_librarys_factory_is_no_change():
    def node_from(variables, tone):
        namespace = {"__name__": "langchain.agents.future", "__file__": "/site-packages/future.py"}
        exec(f"def factory(tone, debug):\n    return lambda state: [{variables}]", namespace)
        return namespace["factory"](tone, 1)

    before = node_from("tone", "calm")

    assert not differences(before, node_from("tone, debug", "calm"))
    assert [d.name for d in differences(before, node_from("tone, debug", "loud"))] == ["tone"]


def test_threads_that_share_a_saver_get_one_answer(load, saver):
    handle = load(PER_REQUEST).handle

    def digest(_):
        return saver.fingerprint(graph_of(handle("calm"), saver)).nodes["work"].body.digest

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(digest, range(12)))) == 1
