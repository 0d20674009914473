"""The templates, and the filters that they use. Whatever a user wrote can only become text."""

from __future__ import annotations

import base64
import hashlib
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from ..validation.report import counted
from ..views import formatting
from ..views.questions import answer_in_words, headline, split_title, summary, tool_review
from ..views.remedies import in_page_words
from ..views.resuming import ANSWERED_BY
from ..views.state import messages_in
from ..views.story import Story
from . import diffs
from .diagram import diagram

_STYLE = files(__package__).joinpath("templates/style.css").read_text("ascii")
_STYLE_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
# No script, and nothing from elsewhere. The one image is an empty icon.
POLICY = (
    f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; img-src data:; "
    "form-action 'self'; base-uri 'none'"
)


def _printable(value: Any) -> Any:
    """Spell out the characters that could hide or reorder a part of what is being approved."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return formatting.printable_lines(value)
    return value


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_printable,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals.update(
        style=Markup(_STYLE), policy=POLICY, diagram=diagram, ANSWERED_BY=ANSWERED_BY
    )
    environment.filters.update(
        ago=formatting.ago,
        amount=formatting.amount,
        answer_in_words=answer_in_words,
        as_text=formatting.as_text,
        brief=formatting.brief,
        by_node=diffs.by_node,
        cause_id=diffs.cause_id,
        counted=counted,
        diff_lines=diffs.diff_lines,
        headline=headline,
        in_page_words=in_page_words,
        local_time=formatting.local_time,
        messages=messages_in,
        plain=formatting.plain,
        split_title=split_title,
        summary=summary,
        tool_review=tool_review,
    )
    return environment


def render(template: str, **values: Any) -> str:
    """A whole page, in ASCII, so that it survives any pipe and any encoding."""
    page = _environment().get_template(f"{template}.html").render(values)
    return page.encode("ascii", "xmlcharrefreplace").decode()


def thread_file(story: Story, last: int) -> str:
    """A thread's page as a file of its own, with the last lines of its timeline, or 0 for all."""
    return render("thread", site=None, story=story, last=last, state=None)
