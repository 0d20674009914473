"""`python -m examples.tuner`: kill it, run the same command again, and it goes on."""

from pathlib import Path
from typing import Annotated

import typer
from langchain_core.runnables import RunnableConfig
from rich.progress import MofNCompleteColumn, Progress

from langgraph_validated_saver import ValidatedSaver, ValidatedSaverError

from .graph import TunerState, build_graph, initial_state
from .strategies import STRATEGIES


def main(
    strategy: Annotated[str, typer.Option(help=", ".join(STRATEGIES))] = "random",
    trials: Annotated[int, typer.Option(help="A grid may use fewer.")] = 64,
    seed: int = 0,
    db: Path = Path("tuner.db"),
) -> None:
    """Tune a controller's gains. The same options take up the same search."""
    try:
        state = initial_state(strategy, trials, seed)
        with ValidatedSaver(db) as saver:
            print(tune(saver, state))
    except (ValidatedSaverError, ValueError) as error:
        typer.echo(f"{type(error).__name__}: {error}", err=True)
        raise typer.Exit(1) from None


def tune(saver: ValidatedSaver, state: TunerState) -> str:
    graph = build_graph(saver)
    thread_id = f"{state['strategy']}-{state['budget']}-{state['seed']}"
    config: RunnableConfig = {"configurable": {"thread_id": thread_id}}
    is_new = graph.get_state(config).created_at is None
    events = graph.stream(state if is_new else None, config, stream_mode="custom")
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn()) as display:
        bar = display.add_task(state["strategy"], total=None, visible=False)
        announced = False
        for event in events:
            news = event["progress"]
            if news["resumed_from"] is not None and not announced:
                display.console.print(f"Resumed from trial {news['resumed_from']}.")
                announced = True
            display.update(bar, completed=news["done"], total=news["total"], visible=True)
    return str(graph.get_state(config).values["summary"])


if __name__ == "__main__":
    typer.run(main)
