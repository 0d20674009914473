"""Any other checkpointer, called from plain code whether it is sync, async or both."""

from __future__ import annotations

import asyncio
import copy
import threading
from collections.abc import Callable, Coroutine
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.serde.base import SerializerProtocol

from .._langgraph import names
from ..errors import UsageError
from ..storage.codec.verbatim import verbatim
from ..storage.stock import THREAD_IDS

# What LangGraph says of a value that was pickled, encrypted or written by a custom serializer.
OTHER_SERIALIZER = "Unknown serialization type"

_SQLITE = "langgraph.checkpoint.sqlite"
_POSTGRES = "langgraph.checkpoint.postgres"
_STOCK = ("langgraph.checkpoint.memory", _SQLITE, _POSTGRES)
_PAGE = 64

_Visit = Callable[[CheckpointTuple], object]


class OtherSaver:
    """A checkpointer that is not ours, as the source or the target of a copy.

    Args:
        saver: The checkpointer.
        loop: That of an async caller, who is waiting while this runs on another thread.
    """

    def __init__(
        self, saver: BaseCheckpointSaver[Any], loop: asyncio.AbstractEventLoop | None
    ) -> None:
        self._saver: Any = saver
        self._loop = loop
        self._owns_loop = False
        self._prefers_async = loop is not None
        home = getattr(saver, "loop", None)  # The stock async savers are tied to one.
        if not isinstance(home, asyncio.AbstractEventLoop):
            return
        if home is _running_loop():
            raise UsageError(
                f"{type(saver).__name__} needs the event loop that this call would block. "
                "Await aimport_from or aexport_to instead."
            )
        self._prefers_async = True
        if home.is_running():
            self._loop = home

    @property
    def serde(self) -> SerializerProtocol:
        """Its serializer."""
        serde: SerializerProtocol = self._saver.serde
        return serde

    def first_version(self) -> Any:
        """The version that it gives a channel's first value, which shows the type of them all."""
        return self._saver.get_next_version(None, None)

    def is_stock(self, *methods: str, module: str | tuple[str, ...] = _STOCK) -> bool:
        """Whether these methods and their async twins are as LangGraph wrote them."""
        kind = type(self._saver)
        twins = [getattr(kind, prefix + name) for name in methods for prefix in ("", "a")]
        homes = {getattr(twin, "__module__", "") for twin in twins}
        homes.discard(BaseCheckpointSaver.__module__)
        return bool(homes) and all(home.startswith(module) for home in homes)

    def read_verbatim(self) -> bool:
        """From now on leave the user's objects unopened, if that is possible. Says whether it is.

        This goes on with a shallow copy that has another serializer, as LangGraph's allowlists do.
        """
        kind = type(self._saver)
        # The copy must neither close what it shares, nor pass the serializer on to the original.
        if hasattr(kind, "__del__") or isinstance(getattr(kind, "serde", None), property):
            return False
        self._saver = copy.copy(self._saver)
        self._saver.serde = verbatim(self._saver.serde)
        return True

    def call(self, method: str, *arguments: Any, **options: Any) -> Any:
        """Call a method, or its async twin."""
        return self._either(
            lambda: getattr(self._saver, method)(*arguments, **options),
            lambda: getattr(self._saver, f"a{method}")(*arguments, **options),
        )

    def get(self, config: RunnableConfig) -> CheckpointTuple | None:
        """Return one checkpoint."""
        saved: CheckpointTuple | None = self.call("get_tuple", config)
        return saved

    def transcript(self, config: RunnableConfig, ref: names.TranscriptRef) -> list[Any]:
        """Return the messages of a `TranscriptChannel`."""
        found = self.call("get_transcript", config=config, ref=ref)
        return [entry.value for entry in found.entries]

    def thread_ids(self) -> list[Any]:
        """Return the ids of all its threads."""
        # The public way decodes every checkpoint, so the stock tables are asked directly.
        if self.is_stock("list", module=_SQLITE):
            return self._ids_in_sqlite()
        if self.is_stock("list", module=_POSTGRES) and hasattr(self._saver, "_cursor"):
            return self._ids_in_postgres()
        found: dict[Any, None] = {}
        self._list(None, lambda one: found.setdefault(one.config["configurable"]["thread_id"]))
        return list(found)

    def _ids_in_sqlite(self) -> list[Any]:
        saver = self._saver

        async def read() -> list[Any]:
            await saver.setup()
            async with saver.lock, saver.conn.execute(THREAD_IDS) as cursor:
                return [row[0] for row in await cursor.fetchall()]

        if hasattr(saver, "loop"):
            return list(self._await(read()))
        with saver.cursor(transaction=False) as cursor:
            return [row[0] for row in cursor.execute(THREAD_IDS)]

    def _ids_in_postgres(self) -> list[Any]:
        saver = self._saver

        async def read() -> list[Any]:
            async with saver._cursor() as cursor:
                await cursor.execute(THREAD_IDS)
                return [row["thread_id"] for row in await cursor.fetchall()]

        if hasattr(saver, "loop"):
            return list(self._await(read()))
        with saver._cursor() as cursor:
            return [row["thread_id"] for row in cursor.execute(THREAD_IDS)]

    def scan(self, thread_id: Any, visit: _Visit) -> None:
        """Visit each checkpoint of the thread, in every namespace."""
        config: RunnableConfig = {"configurable": {"thread_id": thread_id}}
        # The stock PostgreSQL saver would fetch every state of a long chat at once.
        if not self.is_stock("list", module=_POSTGRES):
            self._list(config, visit)
            return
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
        """Stop the event loop that was started for it, if one was. The saver itself stays open."""
        if self._owns_loop and self._loop:
            self._loop.call_soon_threadsafe(self._loop.stop)

    def _list(self, config: RunnableConfig | None, visit: _Visit, **options: Any) -> None:
        def listing() -> None:
            for one in self._saver.list(config, **options):
                visit(one)

        async def async_listing() -> None:
            async for one in self._saver.alist(config, **options):
                visit(one)

        self._either(listing, async_listing)

    def _either(self, plain: Callable[[], Any], awaited: Callable[[], Any]) -> Any:
        """Try the preferred form of a call. If the saver lacks it, prefer the other from now on."""

        def call(is_async: bool) -> Any:
            return self._await(awaited()) if is_async else plain()

        try:
            return call(self._prefers_async)
        except NotImplementedError as error:
            if OTHER_SERIALIZER in str(error):
                raise
        result = call(not self._prefers_async)
        self._prefers_async = not self._prefers_async
        return result

    def _await(self, work: Coroutine[Any, Any, Any]) -> Any:
        if self._loop is None:
            self._loop = asyncio.new_event_loop()
            self._owns_loop = True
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
