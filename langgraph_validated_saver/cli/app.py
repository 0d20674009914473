"""The commands in the order of the help page, and what becomes of their errors."""

from __future__ import annotations

import io
import logging
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from importlib.metadata import version
from typing import Annotated, Any

import typer

from .. import ValidatedSaverError
from ..storage.frames import Damaged
from ..threads.other_savers import OTHER_SERIALIZER
from ..views.remedies import in_command_words
from . import checking, copying, proving, reading, releasing, repairing, reviewing, showing, upkeep
from .problems import ATTENTION, WRONG_CALL, exit_code
from .terminal import complain, say

app = typer.Typer(
    name="validated-saver",
    help="Check, review, repair and move the threads of a LangGraph ValidatedSaver.",
    epilog="Exit status: 0 when all is well, 1 for stale threads or damage, 2 for a wrong call.",
    no_args_is_help=True,
    add_completion=False,
    # Those show local variables, which hold users' state and passwords.
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"]},
)

_COMMANDS: dict[str, dict[str, Callable[..., None]]] = {
    "Before a deploy": {
        "check": releasing.check,
        "prove": proving.prove,
        "accept-change": releasing.accept_change,
        "accepted-changes": releasing.accepted_changes,
        "revoke-change": releasing.revoke_change,
        "releases": releasing.releases,
        "fingerprint": checking.fingerprint,
    },
    "Review": {
        "serve": reviewing.serve,
        "questions": reviewing.questions,
        "answer": reviewing.answer,
        "answers": reviewing.answers,
    },
    "Reading": {
        "threads": reading.threads,
        "show": showing.show,
        "state": reading.state,
        "output": reading.output,
    },
    "Repair": {
        "plan": repairing.plan,
        "rerun": repairing.rerun,
        "accept": releasing.accept,
        "invalidate": repairing.invalidate,
    },
    "Upkeep": {
        "prune": upkeep.prune,
        "verify": upkeep.verify,
        "upgrade": upkeep.upgrade,
        "import": copying.import_,
        "export": copying.export,
    },
}


def _explaining_errors(command: Callable[..., None]) -> Callable[..., None]:
    """The command, with what it opens closed at its end, and with messages for its errors."""

    @wraps(command)
    def run(call: typer.Context, **options: Any) -> None:
        try:
            with ExitStack() as call.obj:
                command(call, **options)
        except ValidatedSaverError as error:
            complain(in_command_words(str(error)))
            raise typer.Exit(exit_code(error)) from None
        except Damaged as damage:
            complain(f"The database is damaged: {damage}. `validated-saver verify` lists it all.")
            raise typer.Exit(ATTENTION) from None
        except NotImplementedError as error:
            if OTHER_SERIALIZER not in str(error):
                raise
            complain(in_command_words(f"{error}."))
            raise typer.Exit(WRONG_CALL) from None

    return run


def _print_version(asked: bool) -> None:
    if asked:
        say(version("langgraph-validated-saver"))
        raise typer.Exit


@app.callback()
def _before_any_command(
    _: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


for _group, _commands in _COMMANDS.items():
    for _name, _command in _commands.items():
        app.command(_name, rich_help_panel=_group)(_explaining_errors(_command))


def main() -> None:
    """Run the command that the process's arguments name."""
    # Its advice on allowlists and missing classes is for the app, and here would bury the answer.
    logging.getLogger("langgraph.checkpoint.serde").setLevel(logging.ERROR)
    app(prog_name="validated-saver")
