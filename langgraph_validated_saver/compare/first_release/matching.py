"""Whether code or a value that 0.1.0 stored is the same as an item of a capture."""

from __future__ import annotations

import ast
import re
from dataclasses import replace
from functools import cache
from operator import attrgetter

from ...capture.code.bytecode import Bytecode
from ...capture.code.masking import mask_secrets
from ...capture.code.syntax import text_of
from ...capture.privacy import keyed, replace_markers, sha256
from ...capture.schema import FirstReleasePart, Form, Item
from ...capture.secrets import MASK, mask
from ..code.binding import literal_of
from ..code.shape import Shape, shape_of
from ..code.trees import nodes_of
from ..codebase import Codebase
from ..values import digests_of
from .parts import LABEL, is_code

_MARKER = re.compile(r"<private \w+>")


class PartMatcher:
    """Holds stored parts against the items of one capture.

    Args:
        exact: The capture's code under today's rules.
        lossy: The same under `LOSSY_RULES`.
    """

    def __init__(self, exact: Codebase, lossy: Codebase) -> None:
        self._exact, self._lossy = exact, lossy
        self._is_same_code = cache(self._compare_code)
        self.named_in = cache(self._named_in)

    def is_same(self, part: FirstReleasePart, item: Item) -> bool:
        """Whether they stand for the same thing. Their names are not looked at."""
        if part.kind == LABEL:
            return _is_same_label(part.text.split("."), item.text.split("."))
        if item.is_code != is_code(part):
            return is_made_with_pwd(part) and _holds_its_literals(part, item)
        if item.is_code:
            return self._is_same_code(part, item)
        return _is_same_value(part, item)

    def _compare_code(self, part: FirstReleasePart, item: Item) -> bool:
        """Whether the digests of their instructions match, or their texts do under the rules."""
        python, _, digest = part.compiled.partition(" ")[2].partition(" ")
        now = Bytecode.parse(item.bytecode) or Bytecode("unknown", "")
        is_compiled_alike = (now.python, now.digest) == (python, digest)
        if item.form is Form.BYTECODE:
            return is_compiled_alike or part.text == item.text
        old, new = _texts_of(part, item)
        # The digest leaves out every word of a function that mentions a secret.
        if is_compiled_alike and (not now.words or _has_words(old, new)):
            return True
        # Where the instructions show an edit, what 0.1.0 lost may be that edit.
        codebase = self._exact if now.python == python else self._lossy
        first, second = (_shape(codebase, item, text, part) for text in (old, new))
        if first is None or second is None:
            return old == new
        return first.digest == second.digest

    def _named_in(self, part: FirstReleasePart, item: Item) -> set[Item]:
        """What the names in the stored text stand for today."""
        shape = _shape(self._lossy, item, _texts_of(part, item)[0], part)
        if shape is None:
            return set()
        return {link.item for link in shape.links}


def _is_same_label(old: list[str], new: list[str]) -> bool:
    """The releases may follow a library's dotted name to different depths."""
    if old == ["(itself)"] or all(first == second for first, second in zip(old, new, strict=False)):
        return True
    return (old[0], old[-1]) == (new[0], new[-1])  # As `google.Client` is `google.genai.Client`.


def _is_same_value(part: FirstReleasePart, item: Item) -> bool:
    """Whether they have one digest, or one text once that is masked as it would be today."""
    if part.digest == item.first_release_digest or keyed(part.digest) in digests_of(item):
        return True
    if item.text == f'"{MASK}"':  # A generated key, which no longer counts.
        return True
    texts = {item.text, getattr(literal_of(item), "value", item.text)}
    if MASK in part.text:
        return _fits_around_masks(part.text, item) or _is_same_path(part.text, item)
    return not texts.isdisjoint({part.text, mask(part.text)})


def _fits_around_masks(stored: str, item: Item) -> bool:
    """Whether the item's text has all that 0.1.0 did not mask of it, in order."""
    first, *middle, last = stored.split(MASK)
    text = replace_markers(item.text, MASK)
    if not text.startswith(first):
        return False
    text = text.removeprefix(first)
    for piece in middle:
        if piece not in text:
            return False
        text = text[text.index(piece) + len(piece) :]
    return text.endswith(last)


def is_made_with_pwd(part: FirstReleasePart) -> bool:
    """Whether it is an expression that stood for its value, since `$PWD` passed for a password."""
    return part.kind == "value" and is_code(part) and "'PWD'" in part.text


def _holds_its_literals(part: FirstReleasePart, item: Item) -> bool:
    """Whether a value still holds the texts that its expression put into it."""
    return all(word in item.text for word in _words(part.text) if word != "PWD")


def _is_same_path(stored: str, item: Item) -> bool:
    """0.1.0 took `$PWD` for a password. That is the program's folder, or the one above it."""
    guesses = [
        stored.replace(MASK, "<home>"),
        re.sub(rf'{MASK}/[^/"]+', "<home>", stored),
    ]
    return any(keyed(sha256(guess)) == digests_of(item).portable for guess in guesses)


def _shape(codebase: Codebase, item: Item, text: str, part: FirstReleasePart) -> Shape | None:
    """The shape of a text, with the names in it standing for what they do in the item."""
    is_entry = "/" not in part.place
    codebase.function(item)  # So that the rules know its helpers.
    return shape_of(codebase.rewritten(replace(item, text=text)), is_entry, keeps_names=True)


def _parsed(text: str) -> ast.Module:
    try:
        return ast.parse(text.replace("def <lambda>", "def _", 1))
    except (SyntaxError, ValueError, RecursionError):
        return ast.Module([], [])


def _texts_of(part: FirstReleasePart, item: Item) -> tuple[str, str]:
    """Both texts, with a literal masked on each side if either release masked it."""
    tree = _parsed(part.text)
    mask_secrets(tree, lambda call: ())
    old, new = ast.unparse(tree), item.text
    match item.form, _parsed(new).body:
        case Form.STATEMENT, [ast.Assign(value=value) | ast.AnnAssign(value=ast.expr() as value)]:
            new = ast.unparse(value)  # 0.1.0 kept only the value of an assignment.
    for marker in set(_MARKER.findall(new)).difference(_MARKER.findall(old)):
        new = new.replace(marker, MASK)
    return old, new


def _has_words(old: str, new: str) -> bool:
    """Whether the one-word literals that 0.1.0 kept of a function are still in it, in order."""
    remaining = iter(_words(new))
    return all(word in remaining for word in _words(old) if MASK not in word)


def _words(source: str) -> list[str]:
    literals = sorted(
        nodes_of(ast.Constant, _parsed(source)), key=attrgetter("lineno", "col_offset")
    )
    texts = filter(None, map(text_of, literals))
    return [text for text in texts if len(_MARKER.sub("", text).split()) <= 1]
