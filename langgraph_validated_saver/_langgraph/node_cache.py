"""Standing between a loop and LangGraph's node cache, which knows nothing of edits.

LangGraph keys an entry by the node's name and input. Here the key also covers the node's code, and
the entry ends with a note, by which a hit can still be turned down.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from .loop import Task, Watcher

# Plain data that is kept with an entry.
CacheEntryNote = list[list[Any]]
# An entry's namespace and key.
_Key = tuple[tuple[str, ...], str]
_NOTE_CHANNEL = "__validated_note__"


class CacheJudge(Protocol):
    """Decides which entries a task may use. `Traces` documents each method."""

    def cache_salt(self, task: Task) -> str: ...
    def cache_note(self, task: Task) -> CacheEntryNote: ...
    def takes_cached(self, task: Task, note: CacheEntryNote) -> bool: ...


class JudgedCache:
    """The cache as one loop sees it. Namespaces stay, so `clear_cache` works as ever."""

    def __init__(self, watcher: Watcher, judge: CacheJudge) -> None:
        self._cache = watcher.loop.cache
        self._watcher = watcher
        self._judge = judge
        self._to_store: dict[_Key, tuple[_Key, CacheEntryNote]] = {}

    def will_store(self, task: Task) -> None:
        """Note a finished task. LangGraph stores its entry later, from another thread."""
        key = task.live.cache_key
        if key:
            self._to_store[key.ns, key.key] = self._salted(task), self._judge.cache_note(task)

    def get(self, keys: Sequence[_Key]) -> dict[_Key, Any]:
        tasks = self._tasks(keys)
        return self._taken(tasks, self._cache.get(list(tasks)))

    async def aget(self, keys: Sequence[_Key]) -> dict[_Key, Any]:
        tasks = self._tasks(keys)
        return self._taken(tasks, await self._cache.aget(list(tasks)))

    def set(self, entries: Mapping[_Key, tuple[Any, int | None]]) -> None:
        self._cache.set(self._noted(entries))

    async def aset(self, entries: Mapping[_Key, tuple[Any, int | None]]) -> None:
        await self._cache.aset(self._noted(entries))

    def _salted(self, task: Task) -> _Key:
        key = task.live.cache_key
        return key.ns, f"{key.key}-{self._judge.cache_salt(task)}"

    def _tasks(self, keys: Sequence[_Key]) -> dict[_Key, Task]:
        """The task that asks for each key. Of several with one key, LangGraph serves the last."""
        wanted, found = {*keys}, {}
        for task in self._watcher.tasks():
            key = task.live.cache_key
            if key and not task.live.writes and (key.ns, key.key) in wanted:
                found[self._salted(task)] = task
        return found

    def _taken(self, tasks: Mapping[_Key, Task], hits: Mapping[_Key, Any]) -> dict[_Key, Any]:
        taken = {}
        for salted, (*writes, (_, note)) in hits.items():
            task = tasks[salted]
            if self._judge.takes_cached(task, note):
                taken[task.live.cache_key.ns, task.live.cache_key.key] = writes
        return taken

    def _noted(self, entries: Mapping[_Key, tuple[Any, int | None]]) -> dict[_Key, Any]:
        noted = {}
        for key, (writes, ttl) in entries.items():
            if key in self._to_store:
                salted, note = self._to_store.pop(key)
                noted[salted] = [*writes, (_NOTE_CHANNEL, note)], ttl
        return noted


def judge_cache(watcher: Watcher, judge: CacheJudge) -> JudgedCache | None:
    """Put `judge` in front of the loop's node cache, if it has one."""
    if watcher.loop.cache is None:
        return None
    cache = watcher.loop.cache = JudgedCache(watcher, judge)
    return cache
