"""What the rest of a program does, timed before and after the saver installs its hooks.

Importing the saver installs one of them, so nothing here imports it before the first timing.
"""

from __future__ import annotations

import copy
import tempfile
import threading
import time
import timeit
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import httpx
from langchain_core.language_models import FakeListChatModel
from langgraph.store.memory import InMemoryStore


def _host_work(folder: Path) -> dict[tuple[str, str], Callable[[], Any]]:
    """What a host program does outside any task, by the hook that it passes."""
    (folder / "notes.txt").write_text("text")
    nested = [{"id": number, "tags": ["a", "b"]} for number in range(20)]
    client = httpx.Client(transport=httpx.MockTransport(lambda request: httpx.Response(200)))
    pool, store, model = ThreadPoolExecutor(1), InMemoryStore(), FakeListChatModel(responses=["Hi"])

    def start_thread() -> None:
        thread = threading.Thread()
        thread.start()
        thread.join()

    return {
        ("Audit hook", "`id(x)`"): lambda: id(nested),
        ("Audit hook", "`deepcopy` of 20 small dicts"): lambda: copy.deepcopy(nested),
        ("Audit hook", "Reading a text file"): (folder / "notes.txt").read_text,
        ("Files", "`Path.exists()`"): (folder / "notes.txt").exists,
        ("UUIDs", "`uuid4()`"): uuid.uuid4,
        ("Threads", "Starting and joining a thread"): start_thread,
        ("Threads", "A job in a pool"): lambda: pool.submit(int).result(),
        ("HTTP", "An httpx request to a mock"): lambda: client.get("http://localhost"),
        ("LangChain", "A call of a scripted model"): lambda: model.invoke("hello"),
        ("Store", "`get` on an `InMemoryStore`"): lambda: store.get(("a",), "key"),
    }


def before_and_after_hooks(repeats: int) -> list[tuple[tuple[str, str], float, float]]:
    """Run this in a fresh process: the hooks cannot be taken out again."""

    def least_seconds(work: Callable[[], Any]) -> float:
        timer = timeit.Timer(work, timer=time.process_time)
        number = max(1, int(0.01 / (timer.timeit(100) / 100)))
        return min(timer.repeat(repeats, number)) / number

    with tempfile.TemporaryDirectory() as folder:
        work = _host_work(Path(folder))
        before = [least_seconds(one) for one in work.values()]
        from langgraph_validated_saver import ValidatedSaver

        ValidatedSaver()
        after = [least_seconds(one) for one in work.values()]
    return list(zip(work, before, after, strict=True))
