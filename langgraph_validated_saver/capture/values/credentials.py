"""Recognise a secret that has been handed on under a plain name, by its value."""

from __future__ import annotations

import os

from ..code.source import users_sources
from ..secrets import conceal, hints_at_secret, is_private_under, is_secret_variable
from .walk import Walk

_SHORTEST, _SHORTEST_INSIDE_TEXT = 8, 12


def _known(walk: Walk) -> frozenset[str]:
    """What the environment and the user's modules hold under the names of secrets."""
    if walk.credentials is None:
        found = [
            value
            for name, value in os.environ.items()
            if is_secret_variable(name) or is_private_under(name, value)
        ]
        for source, namespace in users_sources(walk.installed_packages()):
            size, names = source.notes.get("secret names", (0, []))
            if size != len(namespace):
                names = [name for name in list(namespace) if hints_at_secret(name)]
                source.notes["secret names"] = len(namespace), names
            for name in names:
                value = namespace.get(name)
                if type(value) is str and is_private_under(name, value):
                    found.append(value)
        walk.credentials = frozenset(value for value in found if len(value) >= _SHORTEST)
    return walk.credentials


def is_credential(walk: Walk, text: str) -> bool:
    """Whether the process holds this very text under a secret's name."""
    return len(text) >= _SHORTEST and text in _known(walk)


def without_credentials(walk: Walk, text: str) -> str:
    """A password such as `postgres` is left, since a prompt may hold that word by chance."""
    if len(text) < _SHORTEST_INSIDE_TEXT:
        return text
    for secret in sorted(_known(walk), reverse=True):
        if len(secret) >= _SHORTEST_INSIDE_TEXT and not secret.isalpha() and secret in text:
            text = text.replace(secret, conceal(secret))
    return text
