"""Real processes that start quickly, for tests that kill many of them."""

import multiprocessing
from contextlib import contextmanager

PROCESSES = multiprocessing.get_context("forkserver")
# The server imports these once, for every later child.
PROCESSES.set_forkserver_preload(
    [
        "examples.acme.acme_ca",
        "langgraph_validated_saver.saver",
        "tests.faults.graphs",
        "langgraph_validated_saver.storage.postgres",
        "pytest",
    ]
)


@contextmanager
def running(target, *args, **kwargs):
    """A new process that runs a module-level function. It is killed on leaving."""
    process = PROCESSES.Process(target=target, args=args, kwargs=kwargs)
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def exit_code_of(target, *args, **kwargs) -> int:
    """Run the function to its end. Killed by a signal, the code is negative."""
    with running(target, *args, **kwargs) as process:
        process.join()
        return process.exitcode
