"""Uses an installed copy as a user would: pause a thread, edit its prompt, and be refused."""

import sys
from pathlib import Path
from typing import TypedDict

from langgraph.graph import START, StateGraph

import langgraph_validated_saver
from langgraph_validated_saver import StaleCheckpointError, ValidatedSaver


class State(TypedDict, total=False):
    text: str
    sent: bool


def build(prompt: str):
    steps = [("draft", lambda state: {"text": prompt}), ("send", lambda state: {"sent": True})]
    builder = StateGraph(State).add_sequence(steps).add_edge(START, "draft")
    return builder.compile(checkpointer=ValidatedSaver("runs.db"), interrupt_before=["send"])


package = Path(langgraph_validated_saver.__file__).parent
assert package.is_relative_to(sys.prefix), f"{package} is not the installed copy"
assert (package / "py.typed").exists(), "the package does not ship its type marker"

config = {"configurable": {"thread_id": "installed"}}
build("Renew within 30 days.").invoke({"sent": False}, config)
try:
    build("Renew within 14 days.").invoke(None, config)
except StaleCheckpointError as refusal:
    assert "14 days" in str(refusal), refusal
else:
    sys.exit("An edited prompt was not refused.")
assert build("Renew within 30 days.").invoke(None, config)["sent"]
print("The installed copy refuses a stale resume and completes a fresh one.")
