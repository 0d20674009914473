"""Mask the values that a file's text holds under the names of secrets.

This only decides what is stored and shown. A file counts by a digest of all its bytes.

The text is not parsed, since it may be a template, be malformed, or hold settings inside a prompt.
The syntaxes of YAML, JSON, TOML, INI and XML are looked for in every file.
"""

from __future__ import annotations

import csv
import io
import os
import re
from collections.abc import Callable, Iterator
from functools import lru_cache

from .privacy import marker
from .secrets import MASK, is_private_under, is_prose, is_secret_name, scrub

# Where a value starts and ends in the text.
Span = tuple[int, int]

_PROSE_FILE = re.compile(r"\.(mdx?|rst|txt|prompty?|j2|jinja2?|tmpl|tpl|mustache|hbs|liquid)$")
# These name a secret in a file, though in code they may mean something else.
_OTHER_NAMES = re.compile(
    r"(?i)(?:(?:^|[\W_]|require)(?:pass|pw|pin|psk|senha)|passwor[dt]|kennwort|wachtwoord"
    r"|contraseña|mot.de.passe|пароль|密码|パスワード)\d*$"
)

# Repetitions are bounded or possessive, so that the patterns do not backtrack far.
_NAME = r"[\w.-]{1,100}+"
_ASSIGNS = r"""[\\"'`*\]]{0,3}+[ \t]*+(?::=|=>|[:=])(?:\*\*(?= ))?[ \t]*+"""
_LINE_KEY = re.compile(
    rf"""^(?P<indent>[ \t#;/*>-]*+)["'`]?(?P<name>{_NAME}(?: {_NAME}){{0,2}}){_ASSIGNS}""", re.M
)
_INLINE_KEY = re.compile(rf"(?<![\w.-])(?P<name>{_NAME}){_ASSIGNS}")
# `password hunter2`, as servers' settings have it.
_SPACED_KEY = re.compile(rf"^[ \t]*+(?P<name>{_NAME})[ \t]++(?=[^\s:=]\S*+[ \t]*+$)", re.M)
# `name: DB_PASSWORD` with a `value:` after it, or `key="Password" value=`.
_NAMED_VALUE = re.compile(
    rf"""\b(?:name|key){_ASSIGNS}["']?(?P<name>{_NAME})["',\s]++value{_ASSIGNS}""", re.I
)
_ELEMENTS = (
    re.compile(rf"<(?P<tag>(?:\w++:)?(?P<name>{_NAME}))(?:\s[^<>]*+)?(?<!/)>"),
    re.compile(rf"""<(?P<tag>{_NAME})\s++(?:name|key)=["'](?P<name>{_NAME})[^<>]*+(?<!/)>"""),
    re.compile(rf"<(?:name|key)>(?P<name>{_NAME})</\w++>\s*+<(?P<tag>value|string)>"),
)
_SECTION = re.compile(rf"^\[++(?P<name>{_NAME})\]++.*+(?P<body>(?:\n(?!\[).*+)*+)", re.M)
_SECTION_VALUE = re.compile(r"^(?:[\w. -]++[=:][ \t]*+)?(.++)", re.M)

_QUOTED = re.compile(
    r'"""[\s\S]*?(?:"""|\Z)' r"|'''[\s\S]*?(?:'''|\Z)" r'|"(?:[^"\\]|\\.)*+"' r"|'(?:[^']|'')*+'"
)
_MARKER = re.compile(r"<private \w++>")
_BRACKET = re.compile(rf"{_QUOTED.pattern}|[\[\]{{}}]")
_LINE = re.compile(r"\n*+([ \t]*+)(.*+)")
_INLINE_VALUE = re.compile(r'(\S+?)(?=[,;]?(?:\s|$)|[}\]]{0,20}+(?:,"|,?$))([ \t]++\w)?', re.M)
_PLAIN_WORD = re.compile(r"[^\W\d_]++(?:['-][^\W\d_]++)?[,.]?")
_LETTERS_AND_DIGITS = re.compile(r"(?=.*[A-Za-z])(?=.*\d).{6}")
_HARMLESS = re.compile(
    r"(?i:true|false|yes|no|on|off|null|none)?|\{\{ *[\w.]+ *\}\}|\$?\{[A-Za-z_]+\}"
)
_NUMBER = re.compile(r"[\d.]{1,9}")


def scrub_file(path: str, text: str) -> str:
    """The text of a file as it may be stored and shown."""
    stem, suffix = os.path.splitext(os.path.basename(path).lower())
    if _names_secret(stem) and len(text.split()) == 1:
        return MASK
    if suffix in (".csv", ".tsv"):
        text = _without_columns(text)
    is_prompt = _PROSE_FILE.search(suffix) is not None
    return scrub(_replace_values(text, is_prompt, lambda value: MASK))


@lru_cache(maxsize=128)
def with_private_values(text: str) -> str:
    """A text that the app holds, which may be a file's, with a marker for each such value."""
    return _replace_values(text, True, lambda value: value if value == MASK else marker(value))


def _replace_values(text: str, is_prompt: bool, replacement: Callable[[str], str]) -> str:
    spans = [*_line_values(text, is_prompt), *_inline_values(text, is_prompt)]
    spans += [*_element_values(text), *_section_values(text)]
    pieces, position = [], 0
    for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
        if start >= position:
            pieces += [text[position:start], replacement(text[start:end])]
        position = max(position, end)
    return "".join(pieces) + text[position:]


def _names_secret(name: str) -> bool:
    return is_secret_name(name.lower()) or is_secret_name(name) or bool(_OTHER_NAMES.search(name))


def _may_name_secret(name: str) -> bool:
    """Whether some value, such as a random one, would be a secret under this name."""
    return _names_secret(name) or is_private_under(name, "0a" * 16)


def _is_secret(name: str, value: str, is_prompt: bool = False) -> bool:
    """Whether a value is to be masked. A switch, a placeholder or a sentence is not."""
    value = value.strip().rstrip(",").strip("\"'")
    if _HARMLESS.fullmatch(value):
        return False
    uncommented = value.partition(" #")[0].partition(" ;")[0].strip("\"' ")
    if not _names_secret(name):
        return not _NUMBER.fullmatch(uncommented) and is_private_under(name, uncommented)
    words = uncommented.lstrip("|>-* \n").split()
    if "phrase" in name.lower() or not words:
        return True
    if not words[0].isascii() and is_prose(uncommented):
        return False
    is_sentence = len(words) > 2 if is_prompt else is_prose(" ".join(words))
    has_code = any(map(_LETTERS_AND_DIGITS.match, words))
    return has_code or not (is_sentence and _PLAIN_WORD.fullmatch(words[0]))


def _line_values(text: str, is_prompt: bool) -> Iterator[Span]:
    """The values of keys that begin a line, with the lines that continue them."""
    end = 0
    for key in _LINE_KEY.finditer(text):
        if key.start() < end or not _may_name_secret(key["name"]):
            continue
        start = key.end()
        stop = max(_end_of_block(text, start, len(key["indent"])), _end_of_enclosed(text, start))
        if _is_secret(key["name"], text[start:stop], is_prompt):
            end = stop
            value = text[start:end]
            yield end - len(value.lstrip()), end


def _end_of_block(text: str, start: int, indent: int) -> int:
    """The end of a line and of those under it. A YAML list need not be indented."""
    end = text.find("\n", start)
    if end < 0:
        return len(text)
    may_be_list = end == start or text[start] == "#"
    for line in _LINE.finditer(text, end):
        is_item = may_be_list and len(line[1]) == indent and line[2].startswith(("- ", "#"))
        if line[2] and len(line[1]) <= indent and not is_item:
            break
        if line[2]:
            end = line.end()
    return end


def _end_of_enclosed(text: str, start: int) -> int:
    """The end of a value in quotes or brackets, or `start` if it is in neither."""
    if quoted := _QUOTED.match(text, start) or _MARKER.match(text, start):
        return quoted.end()
    if not text.startswith(("[", "{"), start):
        return start
    depth = 0
    for token in _BRACKET.finditer(text, start):
        depth += (token[0] in ("[", "{")) - (token[0] in ("]", "}"))
        if depth == 0:
            return token.end()
    return len(text)


def _inline_values(text: str, is_prompt: bool) -> Iterator[Span]:
    """The values of keys anywhere in a line, as in JSON, an XML attribute or a sentence."""
    for pattern in (_INLINE_KEY, _NAMED_VALUE, *([] if is_prompt else [_SPACED_KEY])):
        end = 0
        for key in pattern.finditer(text):
            if key.start() < end or not _may_name_secret(key["name"]):
                continue
            start = key.end()
            stop = _end_of_enclosed(text, start)
            if stop == start and (bare := _INLINE_VALUE.match(text, start)):
                is_in_sentence = bare[2] and _PLAIN_WORD.fullmatch(bare[1])
                stop = start if is_in_sentence else bare.end(1)
            if _is_secret(key["name"], text[start:stop], is_prompt):
                end = stop
                yield start, end


def _element_values(text: str) -> Iterator[Span]:
    """The content of XML elements. One that is never closed is a placeholder in a prompt."""
    for pattern in _ELEMENTS:
        end, unclosed = 0, set()
        for tag in pattern.finditer(text):
            if tag.start() < end or tag["tag"] in unclosed or not _may_name_secret(tag["name"]):
                continue
            stop = text.find(f"</{tag['tag']}", tag.end())
            if stop < 0:
                unclosed.add(tag["tag"])
            elif _is_secret(tag["name"], text[tag.end() : stop]):
                end = stop
                yield tag.end(), end


def _section_values(text: str) -> Iterator[Span]:
    """All values in an INI or TOML section such as `[api_keys]`."""
    for section in _SECTION.finditer(text):
        if _names_secret(section["name"]):
            for line in _SECTION_VALUE.finditer(text, *section.span("body")):
                if _is_secret(section["name"], line[1]):
                    yield line.span(1)


def _without_columns(text: str) -> str:
    """A table without the cells under a heading that names a secret."""
    delimiter = max(",;\t", key=text.partition("\n")[0].count)
    try:
        rows = list(csv.reader(io.StringIO(text), delimiter=delimiter))
    except csv.Error:
        return MASK
    headings = rows[0] if rows else []
    hidden = {index for index, name in enumerate(headings) if _names_secret(name.strip())}
    if not hidden:
        return text
    masked = ([MASK if at in hidden else cell for at, cell in enumerate(row)] for row in rows[1:])
    return "".join(delimiter.join(row) + "\n" for row in (headings, *masked))
