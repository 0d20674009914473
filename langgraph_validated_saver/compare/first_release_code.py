"""Whether code or a value that 0.1.0 stored is the same as an item of a capture."""

from __future__ import annotations

import ast
import re
from dataclasses import replace
from typing import Any

from ..capture.code.bytecode import Bytecode
from ..capture.code.masking import mask_secrets
from ..capture.code.references import MUTATORS
from ..capture.code.syntax import text_of
from ..capture.ignore import is_setting_name
from ..capture.privacy import keyed, replace_markers
from ..capture.schema import Fact, FirstReleasePart, Form, Item
from ..capture.secrets import MASK, mask, words
from .code.binding import literal_of
from .code.function import Function
from .code.rewriting import rule
from .code.shape import Shape, shape_of
from .code.trees import Shown, last_name, nodes_in
from .pairing import digests_of
from .program import Program
from .rules import RULES

# At the end of a place: a module's source, which stood beside what was loaded from it.
SOURCE_MARK = "="

_KEPT_IN_LOG_LINES = MUTATORS | words("ainvoke batch interrupt invoke next result send")
_TUNING = re.compile(r"(?i).*timeout.*|.*max_retries|.*seed|.*backoff.*|.*retry_delay.*")
_MARKER = re.compile(r"<private \w+>")


@rule(Shown)
def _lost_with_log_lines(node: Shown, function: Function) -> Any:
    """0.1.0 dropped a log line with all its arguments, unless they called one of a few names."""
    calls = [last_name(one.func) for one in nodes_in(node) if isinstance(one, ast.Call)]
    return [] if _KEPT_IN_LOG_LINES.isdisjoint(calls) else None


@rule(ast.keyword, ast.Assign)
def _lost_numbers(node: Any, function: Function) -> Any:
    """0.1.0 wrote `...` for a number that was given a name such as `timeout`."""
    name = (node.arg or "") if isinstance(node, ast.keyword) else last_name(node.targets[0])
    is_number = type(getattr(node.value, "value", None)) in (int, float)
    if not is_number or not _TUNING.fullmatch(name) or not is_setting_name(name):
        return None
    node.value = ast.Constant(...)
    return node


# Today's rules, and what 0.1.0 lost besides.
LOSSY_RULES = (_lost_with_log_lines, _lost_numbers, *RULES)


def is_code(part: FirstReleasePart) -> bool:
    """Whether it is a function, or an expression that stood for its value."""
    return bool(part.folded) or (SOURCE_MARK in part.place and part.kind != "env")


def is_same_value(part: FirstReleasePart, item: Item) -> bool:
    """Whether they have one digest, or one text once that is masked as it would be today."""
    if part.digest == item.first_release_digest or keyed(part.digest) in digests_of(item):
        return True
    if item.text == f'"{MASK}"':  # A generated key, which no longer counts.
        return True
    literal = literal_of(item)
    texts = [item.text, literal.value if literal else item.text]
    if Fact.PRIVATE in item.facts and MASK in part.text:
        texts.append(replace_markers(item.text, MASK))
    return part.text in texts or mask(part.text) in texts


class CodeMatcher:
    """Holds stored code against captured code.

    Args:
        exact: The capture's code under today's rules.
        lossy: The same under `LOSSY_RULES`.
    """

    def __init__(self, exact: Program, lossy: Program) -> None:
        self._exact, self._lossy = exact, lossy

    def is_same(self, part: FirstReleasePart, item: Item) -> bool:
        """Whether the digests of their instructions match, or their texts do under the rules."""
        python, _, digest = part.compiled.partition(" ")[2].partition(" ")
        now = Bytecode.parse(item.bytecode)
        has_digests = now is not None and now.python == python
        if now is not None and has_digests and now.digest == digest:
            # The digest leaves out every word of a function that mentions a secret.
            is_whole = not now.words or item.form is Form.BYTECODE
            if is_whole or _has_literals(part, item):
                return True
        if item.form is Form.BYTECODE:
            return part.text == item.text
        old, new = _texts_of(part, item)
        # Where the instructions show an edit, what 0.1.0 lost may be that edit.
        program = self._exact if has_digests else self._lossy
        first, second = (_shape(program, item, text, part) for text in (old, new))
        return old == new or (first is not None and second is not None and first[0] == second[0])

    def named_in(self, part: FirstReleasePart, item: Item) -> set[Item]:
        """What the names in the stored text stand for today."""
        shape = _shape(self._lossy, item, _texts_of(part, item)[0], part)
        return {link.item for link in shape.links} if shape else set()


def _shape(program: Program, item: Item, text: str, part: FirstReleasePart) -> Shape | None:
    function = program.rewritten(replace(item, text=text))
    return shape_of(function, "/" not in part.place, keeps_names=True) if function else None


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
    if item.form is Form.STATEMENT:  # 0.1.0 kept only the value of an assignment.
        new = "".join(ast.unparse(getattr(one, "value", None) or one) for one in _parsed(new).body)
    return old, _MARKER.sub(lambda found: found[0] if found[0] in old else MASK, new)


def _has_literals(part: FirstReleasePart, item: Item) -> bool:
    """Whether the single words that 0.1.0 kept of a function are still in it, in their order."""
    old, new = map(_words, _texts_of(part, item))
    remaining = iter(new)
    return all(word in remaining for word in old if MASK not in word)


def _words(source: str) -> list[str]:
    nodes = [node for node in nodes_in(_parsed(source)) if text_of(node) is not None]
    nodes.sort(key=lambda node: (node.lineno, node.col_offset))
    return [node.value for node in nodes if len(node.value.split()) == 1 or "<" in node.value]
