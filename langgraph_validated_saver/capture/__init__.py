"""Capture what a graph's nodes depend on. This package knows no database and judges nothing.

capturer.py   the entry point, and what it remembers between runs
survey.py     walks each node, router and reducer of a graph
values/       what each kind of live object contributes
code/         what source and instructions tell
schema.py     the stored form, which `compare` reads
"""

from .capturer import Capturer
from .declaration import Declaration, OnStale, declare
from .declared import config_hash
from .file_secrets import scrub_file
from .ignore import DEFAULT_IGNORE
from .results import GraphCapture, KeyCapture, Level, NodeCapture, ToolCapture
from .schema import ALGORITHM, Capture
from .secrets import is_secret_name, scrub

__all__ = [
    "ALGORITHM",
    "DEFAULT_IGNORE",
    "Capture",
    "Capturer",
    "Declaration",
    "GraphCapture",
    "KeyCapture",
    "Level",
    "NodeCapture",
    "OnStale",
    "ToolCapture",
    "config_hash",
    "declare",
    "is_secret_name",
    "scrub",
    "scrub_file",
]
