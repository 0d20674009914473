"""Any other checkpointer, called from plain code whether it is sync, async or both."""

from __future__ import annotations

import asyncio
import copy
import threading
from collections.abc import Callable, Coroutine
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple

from ...errors import UsageError
from ...storage.codec.verbatim import verbatim
from ...storage.stock import THREAD_IDS

_STOCK = tuple(f"langgraph.checkpoint.{name}" for name in ("memory", "sqlite", "postgres"))
_SQLITE, _POSTGRES = _STOCK[1:]
_PAGE = 64
# What LangGraph says of a value that was pickled, encrypted or written by a custom serializer.
OTHER_SERIALIZER = "Unknown serialization type"

Visit = Callable[[CheckpointTuple], object]


class Foreign:
    """`loop` is that of an async caller, who is waiting while this runs on another thread."""

    def __init__(
        self, saver: BaseCheckpointSaver[Any], loop: asyncio.AbstractEventLoop | None
    ) -> None:
        self.saver, self._own_loop = saver, False
        home = getattr(saver, "loop", None)  # The stock async savers are tied to one.
        if isinstance(home, asyncio.AbstractEventLoop) and home is _running_loop():
            raise UsageError(
                f"{type(saver).__name__} needs the event loop that this call would block. "
                "Await aimport_from or aexport_to instead."
            )
        is_tied = isinstance(home, asyncio.AbstractEventLoop)
        self._loop = home if is_tied and home and home.is_running() else loop
        self._prefers_async = is_tied or loop is not None

    def is_stock(self, *methods: str, module: str | tuple[str, ...] = _STOCK) -> bool:
        """Whether these methods are as LangGraph wrote them."""
        twins = (getattr(type(self.saver), a + name) for name in methods for a in ("", "a"))
        homes = {getattr(twin, "__module__", "") for twin in twins} - {
            BaseCheckpointSaver.__module__
        }
        return bool(homes) and all(home.startswith(module) for home in homes)

    def read_verbatim(self) -> bool:
        """Go on with a shallow copy that has another serializer, as LangGraph's allowlists do."""
        kind = type(self.saver)
        # The copy must neither close what it shares, nor pass the serializer on to the original.
        if hasattr(kind, "__del__") or isinstance(getattr(kind, "serde", None), property):
            return False
        self.saver = copy.copy(self.saver)
        self.saver.serde = verbatim(self.saver.serde)
        return True

    def call(self, method: str, *arguments: Any, **options: Any) -> Any:
        return self._either(
            lambda: getattr(self.saver, method)(*arguments, **options),
            lambda: getattr(self.saver, f"a{method}")(*arguments, **options),
        )

    def thread_ids(self) -> list[Any]:
        """The public way decodes every checkpoint, so the stock tables are asked directly."""
        saver: Any = self.saver
        is_async = hasattr(saver, "loop")

        async def from_sqlite() -> list[Any]:
            await saver.setup()
            async with saver.lock, saver.conn.execute(THREAD_IDS) as cursor:
                return [row[0] for row in await cursor.fetchall()]

        async def from_postgres() -> list[Any]:
            async with saver._cursor() as cursor:
                await cursor.execute(THREAD_IDS)
                return [row["thread_id"] for row in await cursor.fetchall()]

        if self.is_stock("list", module=_SQLITE):
            if is_async:
                return list(self._await(from_sqlite()))
            with saver.cursor(transaction=False) as cursor:
                return [row[0] for row in cursor.execute(THREAD_IDS)]
        if self.is_stock("list", module=_POSTGRES) and hasattr(saver, "_cursor"):
            if is_async:
                return list(self._await(from_postgres()))
            with saver._cursor() as cursor:
                return [row["thread_id"] for row in cursor.execute(THREAD_IDS)]
        found: dict[Any, None] = {}
        self._list(None, lambda one: found.setdefault(one.config["configurable"]["thread_id"]))
        return list(found)

    def scan(self, thread_id: Any, visit: Visit) -> None:
        """Visit each checkpoint of the thread, in every namespace."""
        config: RunnableConfig = {"configurable": {"thread_id": thread_id}}
        # The stock PostgreSQL saver would fetch every state of a long chat at once.
        if not self.is_stock("list", module=_POSTGRES):
            return self._list(config, visit)
        before = None
        while True:
            page: list[CheckpointTuple] = []
            self._list(config, page.append, before=before, limit=_PAGE)
            for one in page:
                visit(one)
            if len(page) < _PAGE or page[-1].config == before:
                return
            before = page[-1].config

    def close(self) -> None:
        if self._own_loop and self._loop:
            self._loop.call_soon_threadsafe(self._loop.stop)

    def _list(self, config: RunnableConfig | None, visit: Visit, **options: Any) -> None:
        def listing() -> None:
            for one in self.saver.list(config, **options):
                visit(one)

        async def async_listing() -> None:
            async for one in self.saver.alist(config, **options):
                visit(one)

        self._either(listing, async_listing)

    def _either(self, plain: Callable[[], Any], awaited: Callable[[], Any]) -> Any:
        ways: list[Callable[[], Any]] = [plain, lambda: self._await(awaited())]
        try:
            return ways[self._prefers_async]()
        except NotImplementedError as error:
            if OTHER_SERIALIZER in str(error):
                raise
        result = ways[not self._prefers_async]()
        self._prefers_async = not self._prefers_async
        return result

    def _await(self, work: Coroutine[Any, Any, Any]) -> Any:
        if self._loop is None:
            self._loop, self._own_loop = asyncio.new_event_loop(), True
            threading.Thread(target=_serve, args=(self._loop,), daemon=True).start()
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    try:
        loop.run_forever()
    finally:
        loop.close()


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None
