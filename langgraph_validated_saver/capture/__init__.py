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
    Part,
)
from .secrets import is_secret_name, scrub

__all__ = [
    "ALGORITHM",
    "DEFAULT_IGNORE",
    "Declaration",
    "Difference",
    "Fingerprint",
    "Fingerprinter",
    "GraphPrint",
    "KeyPrint",
    "Level",
    "NodePrint",
    "Part",
    "config_hash",
    "declare",
    "is_secret_name",
    "scrub",
]
