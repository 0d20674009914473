"""The process-wide hooks that report to the running task's recorder.

The audit hook is installed when `ValidatedSaver` is imported, and the others when the first saver
is made. All stay. Outside a traced task each one only
reads a context variable and calls what it wraps. Only libraries' classes are wrapped, never the
app's own, so no hook changes what a node's capture shows.
"""

from __future__ import annotations

import sys
import threading

import wrapt

from ..warm_caches import note_warm_caches
from . import audit, databases, http, langchain, store, threads

_lock = threading.Lock()
_installed = False
_is_listening = False


def install() -> None:
    """Install the hooks, once. A client that is imported later is wrapped at its import."""
    global _installed
    with _lock:
        if _installed:
            return
        _installed = True
        langchain.install()
        store.install()
        threads.install()
        for module, wrap in {**http.CLIENTS, **databases.CLIENTS, **audit.CLIENTS}.items():
            wrapt.register_post_import_hook(wrap, module)
    listen_to_files()


def listen_to_files() -> None:
    """Install the audit hook, once. The app's modules may read prompts before it makes a saver."""
    global _is_listening
    with _lock:
        if not _is_listening:
            _is_listening = True
            note_warm_caches()
            sys.addaudithook(audit.hook)
