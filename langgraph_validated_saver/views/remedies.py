"""The library's errors give remedies in Python. These give the command's or the page's own."""

from __future__ import annotations

import re
from typing import Any

from ..threads.other_savers import OTHER_SERIALIZER

_COMMAND_WORDS: dict[str, Any] = {
    r"Show error\.questions to the reviewer, and answer by id: Command\(.*\)\.": (
        "Read it with `validated-saver questions`, and answer that id."
    ),
    r'Read its state again before you retry; with on_busy="wait", new input queues\.': (
        "If you sent this twice, the first is still running. Wait, then look at the thread again."
    ),
    r"Look at its state; if it is unfinished, graph\.invoke\(None, config\) goes on\.": (
        "`validated-saver show` tells where it stands."
    ),
    r"graph\.invoke(\(input, config\))?": "your app",
    r"saver\.(threads|questions|verify|rerun|accept|plan)\b(\([^()]*\))?": r"`validated-saver \1`",
    r"saver\.import_from": "`validated-saver import`",
    r"allow=\[([^\]]*)\]": lambda found: " ".join(
        f"--allow {name.strip()}" for name in found[1].split(",")
    ),
    r"the last row of the previous page, or its \.cursor": "the cursor of a row",
    r"the last question of the previous page, or its \.cursor": "the cursor of a question",
    r"saver\.accepted_changes\(\)": "`validated-saver accepted-changes`",
    r"force=True": "--force",
    r'renames=(\{"old": "new"\})?': "--rename OLD=NEW",
    r"\b(input|migrate|allow|context|reason|after|by)=": r"--\1",
    r" Pass default= if that is expected\.": "",
    r"Pass the (original )?EncryptedSerializer (that wrote it )?as serde=": (
        "Add --graph with a graph whose saver has the key"
    ),
    r"schema= applies": "--schema applies",
}
# For what has no button, the page names the command.
_PAGE_WORDS = {
    r"Permit that with allow=\[[^\]]*\]": "Tick its box beside the Repair button",
    r" saver\.plan lists what may be in the way\.": "",
    r'saver\.accept\b(\(graph, config, reason="…"\)|(?!\())': "the Accept button",
    r"saver\.rerun\b(\(graph, config\))?": "the Repair button",
}


def in_command_words(text: str) -> str:
    """A message of the library's, with commands and options for its methods and arguments."""
    if OTHER_SERIALIZER in text:
        text += "\nAdd --graph with a graph whose saver has the serializer that wrote this."
    return _reworded(text, _COMMAND_WORDS)


def in_page_words(text: str) -> str:
    """A message of the library's, with the page's buttons for its methods and arguments."""
    return _reworded(_reworded(text, _PAGE_WORDS), _COMMAND_WORDS)


def _reworded(text: str, words: dict[str, Any]) -> str:
    lines = []
    for line in text.split("\n"):
        if not line.startswith(" "):  # An indented line is a diff, or other text of the user's.
            for pattern, replacement in words.items():
                line = re.sub(pattern, replacement, line)
        lines.append(line)
    return "\n".join(lines)
