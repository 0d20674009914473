"""What `make page` runs: a few renewals that wait for review, and the page on them."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from .demo import edit, heading, prepare, run_agent


def main(
    folder: Annotated[Path, typer.Argument(help="Emptied first.")] = Path(".demo"),
    launch: Annotated[bool, typer.Option("--open/--no-open", help="Start a browser.")] = True,
) -> None:
    prepare(folder)

    heading("Two renewals pause for review, a deploy edits the prompt, and a third pauses")
    run_agent(folder, "--thread", "storefront", "start", "shop.example", "api.example")
    run_agent(folder, "--thread", "mail", "start", "mail.example", "blog.example")
    edit(folder, "expires within 7 days", "expires within 14 days")
    run_agent(folder, "--thread", "new-site", "start", "docs.example")

    serve = ["serve", "agent.graph:reviewed_graph", "--db", "runs.db"]
    heading(f"$ validated-saver {' '.join(serve)}")
    if launch:
        serve.append("--open")
    os.chdir(folder)
    os.execv(sys.executable, [sys.executable, "-B", "-m", "langgraph_validated_saver", *serve])


if __name__ == "__main__":
    typer.run(main)
