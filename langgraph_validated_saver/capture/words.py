"""Long lists of names, written compactly."""


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())
