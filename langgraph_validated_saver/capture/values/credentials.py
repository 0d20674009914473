"""Recognise a secret that has been handed on under a plain name, by its value."""

from __future__ import annotations

import os

from ..code.source import users_sources
from ..secrets import MASK, is_secret, is_secret_name, is_secret_variable
from .walk import Walk

_SHORTEST = 8


def _known(walk: Walk) -> frozenset[str]:
    """What the environment and the user's modules hold under the names of secrets."""
    if walk.credentials is None:
        found = [os.getenv(name, "") for name in list(os.environ) if is_secret_variable(name)]
        for source, namespace in users_sources(walk.installed_packages()):
            size, names = source.notes.get("secret names", (0, []))
            if size != len(namespace):
                names = [name for name in list(namespace) if is_secret_name(name)]
                source.notes["secret names"] = len(namespace), names
            held = ((name, namespace.get(name)) for name in names)
            found += [
                value for name, value in held if type(value) is str and is_secret(name, value)
            ]
        walk.credentials = frozenset(value for value in found if len(value) >= _SHORTEST)
    return walk.credentials


def is_credential(walk: Walk, text: str) -> bool:
    return len(text) >= _SHORTEST and text in _known(walk)


def without_credentials(walk: Walk, text: str) -> str:
    """A password such as `postgres` is left, since a prompt may hold that word by chance."""
    for secret in _known(walk) if len(text) >= _SHORTEST else ():
        if secret in text and len(secret) >= 12 and not secret.isalpha():
            text = text.replace(secret, MASK)
    return text
