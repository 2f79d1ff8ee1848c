"""Records name what is in the store by `{store}/…`, so that a store can be moved or copied."""

import re
from collections.abc import Callable
from typing import Any

STORE = "{store}"
# A user's text that begins like that is stored with one more brace.
_LOOKALIKE = re.compile(r"\{+store\}")


def without_store(content: Any, store: str) -> Any:
    def shorten(text: str) -> str:
        if text == store or text.startswith(f"{store}/"):
            return STORE + text.removeprefix(store)
        return "{" + text if _LOOKALIKE.match(text) else text

    return _each_text(content, shorten)


def with_store(content: Any, store: str) -> Any:
    def complete(text: str) -> str:
        if text.startswith(STORE):
            return store + text.removeprefix(STORE)
        return text[1:] if _LOOKALIKE.match(text) else text

    return _each_text(content, complete)


def _each_text(content: Any, change: Callable[[str], str]) -> Any:
    if isinstance(content, dict):
        return {change(key): _each_text(value, change) for key, value in content.items()}
    if isinstance(content, list | tuple):
        return [_each_text(item, change) for item in content]
    return change(content) if isinstance(content, str) else content
