"""Fingerprints of what a graph's nodes depend on. This package knows no database."""

from .declaration import declare
from .declared import config_hash
from .fingerprinter import Fingerprinter
from .ignore import DEFAULT_IGNORE
from .model import (
    ALGORITHM,
    Declaration,
    Difference,
    Fingerprint,
    GraphPrint,
    KeyPrint,
    Level,
    NodePrint,
    OnStale,
    Part,
    ToolCapture,
)
from .secrets import is_secret_name, scrub

Capture = Fingerprint
Capturer = Fingerprinter
GraphCapture = GraphPrint
KeyCapture = KeyPrint
NodeCapture = NodePrint

__all__ = [
    "ALGORITHM",
    "DEFAULT_IGNORE",
    "Capture",
    "Capturer",
    "Declaration",
    "Difference",
    "Fingerprint",
    "Fingerprinter",
    "GraphCapture",
    "GraphPrint",
    "KeyCapture",
    "KeyPrint",
    "Level",
    "NodeCapture",
    "NodePrint",
    "OnStale",
    "Part",
    "ToolCapture",
    "config_hash",
    "declare",
    "is_secret_name",
    "scrub",
]
