"""How a report, a survey or a plan shows in a notebook."""

from __future__ import annotations

from html import escape

# Translucent, so that they suit a light theme and a dark one.
_DIFF_COLOURS = {"      - ": "#f8514933", "      + ": "#2ea04333"}


class ShownAsText:
    """A result whose `str()` is also what a prompt or a notebook shows, with diffs in colour."""

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        lines = "\n".join(map(_marked_up, repr(self).split("\n")))
        # These classes keep Jupyter from reading the text between two dollar signs as mathematics.
        classes = "tex2jax_ignore mathjax_ignore"
        return f'<pre class="{classes}" style="white-space: pre-wrap">{lines}</pre>'


def _marked_up(line: str) -> str:
    if not line.startswith(" "):
        return f"<strong>{escape(line)}</strong>"
    colour = _DIFF_COLOURS.get(line[:8])
    if colour is None:
        return escape(line)
    return f'<span style="background: {colour}">{escape(line)}</span>'
