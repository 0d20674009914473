"""The process-wide hooks that report to the running task's recorder.

They are installed when the first saver is made, and stay. Outside a traced task each one only
reads a context variable and calls what it wraps. Only libraries' classes are wrapped, never the
app's own, so no hook changes what a node's capture shows.
"""

from __future__ import annotations

import sys
import threading

import wrapt

from . import audit, databases, http, langchain, store, threads

_lock = threading.Lock()
_installed = False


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
        sys.addaudithook(audit.hook)
