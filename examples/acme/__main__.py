"""Run the agent from a shell: `python -m examples.acme --help`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer
from langchain_core.runnables import RunnableConfig
from langgraph.pregel import Pregel
from langgraph.types import Command

from langgraph_validated_saver import ValidatedSaver, ValidatedSaverError

from .authority import AuthorityError
from .graph import REVIEW_BEFORE, build_graph
from .state import initial_state

app = typer.Typer(add_completion=False, no_args_is_help=True)


@dataclass(frozen=True)
class Agent:
    """The graph and the thread that a command works on."""

    folder: Path
    saver: ValidatedSaver
    graph: Pregel[Any, Any, Any, Any]
    thread: str

    @property
    def config(self) -> RunnableConfig:
        return {"configurable": {"thread_id": self.thread}}

    def run(self, graph_input: Any) -> None:
        updates = self.graph.stream(
            graph_input, self.config, stream_mode="updates", durability="sync"
        )
        for update in updates:
            for node in update.keys() - {"__interrupt__", "__metadata__"}:
                print(f"  ran {node}{_detail(node, update[node])}")
        self.report()

    def report(self) -> None:
        state = self.graph.get_state(self.config)
        for entry in state.values["error_log"]:
            print(f"Error: {entry}")
        questions = self.saver.questions(self.thread)
        if questions:
            print(f"Planner: {state.values['messages'][-1].text}")
            print(f"Paused for review. To renew: {', '.join(state.values['pending_renewals'])}")
            print(f"To approve this plan: approve {questions[0].id}")
        else:
            print(state.values["messages"][-1].text)
        if state.values["failed_renewals"]:
            raise typer.Exit(1)


def _detail(node: str, update: dict[str, Any]) -> str:
    if node == "pick_next_domain":
        return f": {update['current_domain']}"
    if node in ("order_initializer", "challenge_verifier", "order_finalizer"):
        return f": {update.get('current_error') or 'order ' + update['current_order']['status']}"
    return ""


@contextmanager
def _errors_as_messages() -> Iterator[None]:
    try:
        yield
    except (ValidatedSaverError, AuthorityError, ValueError, OSError) as error:
        typer.echo(f"{type(error).__name__}: {error}", err=True)
        raise typer.Exit(1) from None


@app.callback()
def main(
    context: typer.Context,
    folder: Annotated[Path, typer.Option(help="Holds runs.db, certs/ and the keys.")] = Path(),
    thread: Annotated[str, typer.Option(help="The thread id.")] = "renewal",
    model: Annotated[str | None, typer.Option(help="An init_chat_model name.")] = None,
    directory_url: Annotated[
        str | None, typer.Option(help="An ACME server, whose terms you thereby agree to.")
    ] = None,
    ca_bundle: Annotated[str | None, typer.Option(help="Roots for that server's TLS.")] = None,
    web_server: Annotated[
        str | None, typer.Option(help="Where to check the tokens. Default: http://NAME.")
    ] = None,
) -> None:
    """Renew certificates, with a pause for review before the CA is contacted."""
    context.with_resource(_errors_as_messages())
    folder.mkdir(parents=True, exist_ok=True)
    saver = context.with_resource(ValidatedSaver(folder / "runs.db"))
    graph = build_graph(
        saver,
        model=model,
        directory_url=directory_url,
        ca_bundle=ca_bundle,
        web_server=web_server,
        interrupt_before=[REVIEW_BEFORE],
    )
    context.obj = Agent(folder.resolve(), saver, graph, thread)


@app.command()
def start(
    context: typer.Context,
    certificates: Annotated[list[str], typer.Argument(help="Each a domain[,other name...].")],
    webroot: Annotated[Path | None, typer.Option(help="Default: FOLDER/webroot.")] = None,
    threshold_days: int = 30,
    max_retries: int = 3,
) -> None:
    """Scan and plan, then pause for review."""
    agent: Agent = context.obj
    alt_names = {domain: others for domain, *others in (c.split(",") for c in certificates)}
    agent.run(
        initial_state(
            managed_domains=list(alt_names),
            cert_store_path=agent.folder / "certs",
            account_key_path=agent.folder / "account.key",
            renewal_threshold_days=threshold_days,
            max_retries=max_retries,
            webroot_path=webroot.resolve() if webroot else None,
            alt_names=alt_names,
        )
    )


@app.command()
def approve(
    context: typer.Context,
    question_id: Annotated[str, typer.Argument(help="The id that was printed with the plan.")],
) -> None:
    """Approve the plan that was shown with this id, and no other."""
    agent: Agent = context.obj
    # LangGraph would take a dictionary with any other key for an answer with no id.
    if not re.fullmatch("[0-9a-f]{32}", question_id):
        raise ValueError(f"{question_id!r} is not the id that was printed with the plan.")
    agent.run(Command(resume={question_id: True}))


@app.command()
def resume(context: typer.Context) -> None:
    """Go on after a crash. It also approves a plan, unless a repair has changed that."""
    agent: Agent = context.obj
    if not agent.graph.get_state(agent.config).values:
        raise ValueError(f"{agent.folder} has no thread {agent.thread!r}. Run `start` first.")
    agent.run(None)


@app.command()
def plan(context: typer.Context) -> None:
    """Say what `rerun` would do."""
    agent: Agent = context.obj
    print(agent.saver.plan(agent.graph, agent.config))


@app.command()
def rerun(context: typer.Context) -> None:
    """Redo what an edit has made stale."""
    agent: Agent = context.obj
    earlier = len(agent.saver.events(agent.thread))
    agent.saver.rerun(agent.graph, agent.config)
    for event in agent.saver.events(agent.thread)[earlier:]:
        for step in event.details["steps"]:
            if verb := {"run": "ran", "reuse": "reused"}.get(step["action"]):
                print(f"  {verb} {step['node']}")
    agent.report()


if __name__ == "__main__":
    app()
