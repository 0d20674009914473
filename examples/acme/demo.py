"""What `make demo` runs: a pause, an edit, a refusal, a repair, a proof and an approval.

It copies the agent into a scratch folder and edits the copy's source. Each command runs in a
process of its own, as it would across deploys.
"""

import os
import re
import shutil
import subprocess
import sys
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer
from cryptography import x509
from rich.console import Console

from .local_ca import Ledger
from .store import DomainStore

MARKER = ".made-by-the-demo"
# The exit status of `prove` where there is no seal, as outside Linux.
CANNOT_RUN = 2
DAYS_LEFT = {"mail.example": 25, "api.example": 12, "shop.example": 3, "blog.example": 80}

console = Console(highlight=False, markup=False, soft_wrap=True)


def main(folder: Annotated[Path, typer.Argument(help="Emptied first.")] = Path(".demo")) -> None:
    prepare(folder)

    heading("1. The agent scans four certificates, plans, and pauses for review")
    first_id = id_in(run_agent(folder, "start", *DAYS_LEFT))

    heading("2. While it waits, someone edits the planner's prompt. The approval is refused")
    edit(folder, "expires within 7 days", "expires within 14 days")
    run_agent(folder, "approve", first_id, refusal="StaleCheckpointError")

    heading("3. The plan says what a repair would redo")
    run_agent(folder, "plan")

    heading("4. The repair redoes the planner alone, and asks again under a new id")
    second_id = id_in(run_agent(folder, "rerun"))

    heading("5. An old click, from someone who saw only the first plan, is refused")
    run_agent(folder, "approve", first_id, refusal="StaleAnswerError")

    heading("6. Someone rewords a docstring and renames a local. Nothing is stale")
    edit(folder, "Queue the urgent domains, then the routine ones.", "Decide what to renew.")
    edit(folder, "rules", "instructions")
    run_command(folder, "check")

    heading("7. Someone refactors the planner. A replay proves it harmless, and the approval holds")
    prove_a_refactoring(folder)
    run_agent(folder, "approve", second_id)

    heading("8. The certificates on disk")
    for domain, before in DAYS_LEFT.items():
        store = DomainStore(folder / "certs", domain)
        now = store.scan([domain])["days_left"]
        note = "left alone" if now == before else f"renewed, from {before}"
        console.print(f"{store.folder / 'cert.pem'}: {now} days left ({note})")


def prepare(folder: Path) -> None:
    """A copy of the agent, and certificates at several stages of their lives."""
    if folder.exists():
        if not folder.is_dir() or (any(folder.iterdir()) and not (folder / MARKER).exists()):
            raise typer.BadParameter(f"{folder} holds files that the demo did not make.")
        shutil.rmtree(folder)
    folder.mkdir(parents=True)
    (folder / MARKER).touch()
    unwanted = shutil.ignore_patterns("__pycache__", "demo.py", "inbox.py")
    shutil.copytree(Path(__file__).parent, folder / "agent", ignore=unwanted)
    for domain, days in DAYS_LEFT.items():
        store = DomainStore(folder / "certs", domain)
        request = x509.load_pem_x509_csr(store.signing_request("earlier", [domain]).encode())
        lifetime = timedelta(days=days, hours=12)
        store.install("earlier", Ledger(folder / "local-ca").sign(request, lifetime))


def prove_a_refactoring(folder: Path) -> None:
    """The edit makes the thread stale, since no fingerprint can see that it changes nothing."""
    refactoring = (
        "plan.urgent + plan.routine\n",
        "list(dict.fromkeys(plan.urgent + plan.routine))\n",
    )
    edit(folder, *refactoring)
    if run_command(folder, "prove") == CANNOT_RUN:
        console.print("With no proof to be had here, the refactoring is taken back.")
        edit(folder, *reversed(refactoring))


def heading(text: str) -> None:
    console.print(f"\n{text}", style="bold cyan")


def edit(folder: Path, old: str, new: str) -> None:
    path = folder / "agent" / "planner.py"
    source = path.read_text()
    if old not in source:
        sys.exit(f"The demo edits {old!r} in planner.py, which no longer has that text.")
    path.write_text(source.replace(old, new))
    console.print(f"{path}: {old!r} -> {new!r}", style="yellow")


def run_agent(folder: Path, *arguments: str, refusal: str = "") -> str:
    """Run one command of the agent and return what it printed. `refusal` is the error to expect."""
    console.print(f"$ python -m agent {' '.join(arguments)}", style="bold")
    process = run_module(folder, "agent", *arguments)
    if refusal and not process.stdout.startswith(refusal):
        sys.exit("The demo failed: that command should have been refused.")
    if not refusal and process.returncode:
        sys.exit("The demo failed: that command should have worked.")
    return process.stdout


def run_command(folder: Path, name: str) -> int:
    """Run one command of `validated-saver` on the agent, and return its exit status."""
    arguments = name, "agent.graph:reviewed_graph", "--db", "runs.db"
    console.print(f"$ validated-saver {' '.join(arguments)}", style="bold")
    return run_module(folder, "langgraph_validated_saver", *arguments).returncode


def run_module(folder: Path, module: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    """Run `python -m` in the folder, and show what it prints."""
    process = subprocess.run(
        [sys.executable, "-B", "-m", module, *arguments],
        cwd=folder,
        env={**os.environ, "PYTHONIOENCODING": "utf-8"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )
    console.print(process.stdout, end="", style="red" if process.returncode else None)
    return process


def id_in(output: str) -> str:
    """The id of the question that a command of the agent printed."""
    (question_id,) = re.findall(r"approve (\w{32})", output)
    return question_id


if __name__ == "__main__":
    typer.run(main)
