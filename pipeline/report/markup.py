"""HTML in which everything is text unless `tag` made it, so that no name can become markup."""

from __future__ import annotations

import html

from ...base.errors import printable_lines


class Markup(str):
    """Text that is already escaped."""


def escaped(content: object) -> str:
    if isinstance(content, Markup):
        return content
    if isinstance(content, list):
        return "".join(map(escaped, content))
    text = "" if content is None else str(content)
    return html.escape(text if text.isprintable() else printable_lines(text))


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """An element. A child may be a list or None. `class_` and `stroke_width` are respelt."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escaped(value)}"'
        for key, value in attributes.items()
        if value is not None
    )
    end = "" if name == "meta" else f"{escaped(list(children))}</{name}>"
    return Markup(f"<{name}{written}>{end}")
