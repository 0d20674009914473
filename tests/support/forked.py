"""Real processes that start quickly, for tests that kill many of them."""

import multiprocessing

_context = multiprocessing.get_context("forkserver")


def exit_code_of(target, *args, **kwargs) -> int:
    """Run a module-level function in a new process. Killed by a signal, the code is negative."""
    # Only the first call's list counts: the server imports it once, for every later child.
    _context.set_forkserver_preload(["examples.acme.acme_ca", "langgraph_validated_saver.saver"])
    process = _context.Process(target=target, args=args, kwargs=kwargs)
    process.start()
    try:
        process.join()
        return process.exitcode
    finally:
        process.kill()
