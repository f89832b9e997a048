"""Chat templates, rendered in Jinja's sandbox with the names that published ones expect."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn, TypeAlias

from nove.backend.extras import require
from nove.errors import ArgumentError

Message: TypeAlias = Mapping[str, Any]


MARKS = "\ufdd0\ufdd1"
"""Two noncharacters, which no text holds, to put around an answer."""


def render(
    template: str, messages: Sequence[Message], specials: Mapping[str, str], **keywords: Any
) -> str:
    """The prompt for the assistant's next turn. `specials` has names such as `bos_token`.

    The template gets the `keywords`. With `mark_answers`, its `{% generation %}` writes `MARKS`.
    """
    check_messages(messages)
    tools = keywords.get("tools")
    if tools is not None and not (
        isinstance(tools, list | tuple) and all(isinstance(tool, Mapping) for tool in tools)
    ):
        raise ArgumentError(f"tools must be a list of JSON schemas, as dicts, not {tools!r:.80}.")
    usual = {"add_generation_prompt": True, "tools": None, "documents": None}
    with _as_argument_error():
        read, compiled = _compiled(template)
        text = compiled.render({**usual, **specials, **keywords, "messages": messages})
    given = {name for name, value in keywords.items() if value is not None and value != []}
    if unread := given - read - {"add_generation_prompt", "mark_answers"}:
        raise ArgumentError(
            f"The chat template does not use {min(unread)}, so the model would never see it."
        )
    return text


def check_template(template: object) -> None:
    """Refuse what could render no conversation."""
    if not isinstance(template, str) or "messages" not in template:
        raise ArgumentError(
            "chat_template must be Jinja text that reads `messages`, and not a file's name. "
            f"It is {template!r:.80}."
        )
    with _as_argument_error():
        _compiled(template)


@contextmanager
def _as_argument_error() -> Iterator[None]:
    require("jinja2", "hub")
    try:
        yield
    except Exception as error:  # a template is a program, and can fail in any way
        raise ArgumentError(f"The chat template failed: {error!s:.1000}") from error


def check_messages(messages: Sequence[Message]) -> None:
    """Refuse all but a list of mappings, each with a role and its text."""
    form = 'a list like [{"role": "user", "content": "Hello"}]'
    if not isinstance(messages, list | tuple) or not messages:
        raise ArgumentError(f"messages must be {form}, not {messages!r:.80}.")
    for message in messages:
        has_role = isinstance(message, Mapping) and isinstance(message.get("role"), str)
        if not has_role or not (
            isinstance(message.get("content"), str) or message.get("tool_calls")
        ):
            raise ArgumentError(f"messages must be {form}, and one is {message!r:.80}.")


@lru_cache(maxsize=16)
def _compiled(template: str) -> tuple[set[str], Any]:
    """The names that the template reads, and the template."""
    from jinja2 import ext, nodes, parser, sandbox

    class Generation(ext.Extension):
        """`{% generation %}` marks the assistant's words for training, and changes no text."""

        tags = {"generation"}  # noqa: RUF012

        def parse(self, parser: parser.Parser) -> list[nodes.Node]:
            next(parser.stream)
            body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
            wanted, nothing = nodes.Name("mark_answers", "load"), nodes.Const("")
            begin, end = (nodes.CondExpr(wanted, nodes.Const(mark), nothing) for mark in MARKS)
            return [nodes.Output([begin]), *body, nodes.Output([end])]

    environment = sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[ext.loopcontrols, Generation]
    )
    environment.filters["tojson"] = _to_json
    names = {"raise_exception": _refuse, "strftime_now": lambda form: datetime.now().strftime(form)}
    tree = environment.parse(template)
    return {name.name for name in tree.find_all(nodes.Name)}, environment.from_string(tree, names)


def _to_json(value: object, **options: Any) -> str:
    """Jinja's own filter escapes for HTML and sorts the keys."""
    return json.dumps(value, **{"ensure_ascii": False, **options})


def _refuse(why: str) -> NoReturn:
    raise ArgumentError(why)
