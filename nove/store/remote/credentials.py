"""Keeping credentials out of messages: those in a URL, in its options and in the environment."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from urllib.parse import quote, unquote

# A password may hold an unescaped slash. A Path has kept only one of a scheme's two slashes.
_USER = re.compile(r"(?<=\w\w:/)(/?)([^/@:\s]*:(?!:)(?:(?!::).)*|[^/\s]*)@")
_QUERY = re.compile(r"((?:https?:/[^?\s]*)|(?:\w\w:/[^?]*(?=\?[^/\s]*=)))\?((?:(?!::)\S)*)", re.I)
_SECRET_VARIABLE = re.compile("SECRET|TOKEN|PASSWORD|KEY|CONNECTION_STRING", re.I)
_PUBLIC_OPTION = re.compile("endpoint|region|host", re.I)
_SHORTEST = 4  # to blank every "1" or "us" would leave no message


def redact(text: str) -> str:
    """`text` without the user, the password and the query of any URL in it."""
    return _QUERY.sub(r"\1", _USER.sub(r"\1", text))


def query_of(url: str) -> str:
    """A URL's query with its question mark, or nothing. An object's own name may have one too."""
    found = _QUERY.search(url)
    return f"?{found[2]}" if found else ""


def scrub(text: str, url: str, options: Mapping[str, object]) -> str:
    """A client's message, less whatever it may have repeated of what it was given."""
    secrets = {*_in_url(url), *_in_options(options)}
    secrets.update(value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name))
    secrets |= {form for secret in secrets for form in (unquote(secret), quote(secret, safe=""))}
    text = redact(text)
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "***") if len(secret) >= _SHORTEST else text
    return text


def _in_url(url: str) -> Iterator[str]:
    for _, user in _USER.findall(url):
        yield from user.split(":", 1)
    for _, query in _QUERY.findall(url):
        yield from (field.split("=", 1)[-1] for field in query.split("&"))


def _in_options(value: object, name: str = "") -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _in_options(item, str(key))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _in_options(item, name)
    elif isinstance(value, str | bytes):
        text = value if isinstance(value, str) else value.decode(errors="replace")
        yield from _in_url(text) if _PUBLIC_OPTION.search(name) else [text, *text.split()[-1:]]
