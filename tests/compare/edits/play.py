"""Pause a thread, edit its program, and resume it in another process, folder and hash seed.

    python -m tests.compare.edits.play [REGEX]                  # The cases whose id matches.
    python -m tests.compare.edits.play [REGEX] --first-release  # The same, paused under 0.1.0.

A `[program.NAME]` table maps file names to their text. Its `app.py` defines `node`, which runs once
before the thread pauses, or `build(checkpointer)`. It may also define INPUT, CONFIGURABLE, CONTEXT,
RESUME and `start(graph, config)`. A `[[case]]` gives old and new text in pairs as `edit`, whether
the thread is then `stale`, and the words that the refusal `says`. A harmless edit that is known to
be refused says why in `refused_because`. Each program is also resumed unedited. No model is called.
"""

import argparse
import contextlib
import gc
import importlib
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
import traceback
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

HERE = Path(__file__).parent
AT_ONCE = min(os.cpu_count() or 1, 4)
CHECKOUT = HERE.parents[2]


class Case(NamedTuple):
    id: str
    program: str
    before: dict[str, str]
    after: dict[str, str]
    stale: bool
    says: list[str]
    refused_because: str


class State(TypedDict, total=False):
    text: str
    score: float
    out: Any
    ok: bool


def load_cases(only=""):
    cases = []
    for path in sorted(HERE.glob("*.toml")):
        data = tomllib.loads(path.read_text())
        unedited = [{"name": "unedited", "program": p, "stale": False} for p in data["program"]]
        for case in (*unedited, *data["case"]):
            before = after = data["program"][case["program"]]
            edit = case.get("edit", [])
            for old, new in zip(edit[::2], edit[1::2], strict=True):
                assert any(old in text for text in after.values()), f"{case['name']}: no {old!r}"
                after = {name: text.replace(old, new) for name, text in after.items()}
            program = f"{path.stem}.{case['program']}"
            name = f"{program}: {case['name']}"
            labels = case["stale"], case.get("says", []), case.get("refused_because", "")
            cases.append(Case(name, program, before, after, *labels))
    assert len({case.id for case in cases}) == len(cases), "two cases have one name"
    return [case for case in cases if re.search(only, case.id)]


def answer_models_locally():
    """Every provider's model calls its first tool, and answers with text once it has a result."""
    from langchain_anthropic import ChatAnthropic
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult
    from langchain_openai import AzureChatOpenAI, ChatOpenAI

    def generate(self, messages, *args, tools=(), **kwargs):
        names = [tool.get("function", tool)["name"] for tool in tools]
        calls = [{"name": name, "args": {"query": "q"}, "id": "1"} for name in names[:1]]
        reply = AIMessage("fine", tool_calls=[] if messages[-1].type == "tool" else calls)
        return ChatResult(generations=[ChatGeneration(message=reply)])

    ChatOpenAI._generate = AzureChatOpenAI._generate = ChatAnthropic._generate = generate


def refuse_the_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise SystemExit("A program tried to use the network. Give its model a local answer.")


def deploy(files, folder, database):
    """Write a program, import it and compile its graph."""
    from langgraph.graph import START, StateGraph

    from langgraph_validated_saver import ValidatedSaver

    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    os.chdir(folder)
    sys.path.insert(0, str(folder))
    app = importlib.import_module("app")
    saver = ValidatedSaver(str(database))
    if hasattr(app, "build"):
        graph = app.build(saver)
    else:
        builder = StateGraph(State).add_node("work", app.node).add_node("finish", lambda s: {})
        builder.add_edge(START, "work").add_edge("work", "finish")
        graph = builder.compile(checkpointer=saver, interrupt_before=["finish"])
    return app, graph, {"configurable": {"thread_id": "t", **getattr(app, "CONFIGURABLE", {})}}


def pause(case, root):
    home = root / case.program
    (home / "db").mkdir(parents=True)
    app, graph, config = deploy(case.before, home / "start", home / "db" / "runs.db")
    if hasattr(app, "start"):
        app.start(graph, config)
    else:
        given = getattr(app, "INPUT", {"text": " Hello ", "score": 0.7})
        graph.invoke(given, config, context=getattr(app, "CONTEXT", None))
    return "" if graph.get_state(config).next else "the thread did not pause"


def resume(case, root):
    from langgraph_validated_saver import StaleCheckpointError

    home = Path(tempfile.mkdtemp(dir=root))
    shutil.copytree(root / case.program / "db", home / "db")
    app, graph, config = deploy(case.after, home / "resume", home / "db" / "runs.db")

    def stored():
        found = graph.checkpointer.list({"configurable": {"thread_id": "t"}})
        return [(saved.checkpoint["id"], len(saved.pending_writes)) for saved in found]

    before = stored()
    try:
        graph.invoke(getattr(app, "RESUME", None), config, context=getattr(app, "CONTEXT", None))
    except StaleCheckpointError as error:
        if os.environ.get("SHOW_REFUSALS"):
            print(f"# {case.id}\n{error}", file=sys.stderr)
        missing = [word for word in case.says if word not in str(error)]
        if not case.stale or missing:
            return f"refused{f' without naming {missing}' if missing else ''}: {error}"
        return "" if stored() == before else "refused, but wrote to the thread"
    return "resumed a stale thread" if case.stale else ""


def in_children(action, cases, root):
    """What went wrong with each, or "". A fork gives a program fresh modules at no cost."""
    running, results = [], {name: root / f"{action.__name__}-{n}" for n, name in enumerate(cases)}
    for name, case in cases.items():
        if len(running) == AT_ONCE:
            os.waitpid(running.pop(0), 0)
        if pid := os.fork():
            running.append(pid)
            continue
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                problem = action(case, root)
        except BaseException:
            problem = traceback.format_exc()
        results[name].write_text(json.dumps(problem))
        os._exit(0)
    for pid in running:
        os.waitpid(pid, 0)
    return {n: json.loads(p.read_text()) if p.exists() else "died" for n, p in results.items()}


def warm_up():
    """Do once, before forking, what the libraries do on first use."""
    from langchain.agents import create_agent
    from langchain_anthropic import ChatAnthropic
    from langchain_openai import ChatOpenAI

    from langgraph_validated_saver import ValidatedSaver

    for provider in (ChatOpenAI, ChatAnthropic):
        create_agent(provider(model="small", api_key="none")).invoke({"messages": "Hello"})
    ValidatedSaver().close()
    gc.freeze()


def play_half(half, root, only):
    sys.addaudithook(refuse_the_network)
    answer_models_locally()
    warm_up()
    cases = load_cases(only)
    if half == "pause":
        problems = in_children(pause, {case.program: case for case in cases}, root)
    else:
        problems = in_children(resume, {case.id: case for case in cases}, root)
    (root / f"{half}.json").write_text(json.dumps(problems))


def run_half(half, root, only, package):
    """`package` is the folder that holds the release under which it runs."""
    env = {
        "PYTHONHASHSEED": str(len(half)),
        "LANGSMITH_TRACING": "false",
        "PYTHONPATH": str(package),
    }
    command = [sys.executable, __file__, only, "--half", half, str(root)]
    subprocess.run(command, env=os.environ | env, check=True)
    return json.loads((root / f"{half}.json").read_text())


def play(root, only="", paused_by=CHECKOUT):
    """What went wrong with each case, by its id."""
    paused = run_half("pause", root, only, paused_by)
    resumed = run_half("resume", root, only, CHECKOUT)
    return {case.id: paused[case.program] or resumed[case.id] for case in load_cases(only)}


def main():
    parser = argparse.ArgumentParser(description="Play the edits in the files beside this one.")
    parser.add_argument("only", nargs="?", default="", help="a pattern for the cases' ids")
    parser.add_argument("--first-release", action="store_true", help="pause under 0.1.0")
    parser.add_argument("--half", nargs=2, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.half:
        return play_half(given.half[0], Path(given.half[1]), given.only)
    from tests.support.first_release import source_folder

    with tempfile.TemporaryDirectory() as folder:
        paused_by = source_folder() if given.first_release else CHECKOUT
        problems = play(Path(folder), given.only, paused_by)
    for name, problem in problems.items():
        if problem:
            print(f"{name}: {problem}")
    for stale, label in ((True, "meaningful edits refused"), (False, "harmless edits resumed")):
        ids = [c.id for c in load_cases(given.only) if c.stale is stale and c.before != c.after]
        print(f"{label}: {sum(not problems[name] for name in ids)}/{len(ids)}")
    return int(any(problems.values()))


if __name__ == "__main__":
    sys.exit(main())
