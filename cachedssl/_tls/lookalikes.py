"""Notices a configure= function that is made anew for each adapter. It only ever warns."""

from __future__ import annotations

import functools
import os
from contextlib import suppress
from typing import Any

from .settings import ContextKey

_COPIES_BEFORE_WARNING = 3


def lookalike_warnings(key: ContextKey, known: set[ContextKey]) -> list[str]:
    """Keys are lookalikes if they differ only in which copy of one function they hold."""
    code, captured = _describe(key)
    copies = sum(
        other[:-1] == key[:-1]
        and other.others._replace(configure=key.others.configure) == key.others
        and _describe(other) == (code, captured)
        for other in known
    )
    if code is None or copies < _COPIES_BEFORE_WARNING:
        return []
    return [
        f"The configure= function at {code.co_filename}:{code.co_firstlineno} is made anew "
        "each time, and each copy loads the CA bundle again. Define it once and reuse it."
    ]


def _describe(key: ContextKey) -> tuple[Any, list[object]]:
    """The function's code, and the values that it has captured."""
    function: Any = key.others.configure and key.others.configure.function
    values = []
    if isinstance(function, functools.partial):
        values += [*function.args, *function.keywords.values()]
        function = function.func
    values += [getattr(function, "__self__", None), *(getattr(function, "__defaults__", ()) or ())]
    values += (getattr(function, "__kwdefaults__", None) or {}).values()
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # The cell is empty.
            values.append(cell.cell_contents)
    comparable = (str, bytes, int, os.PathLike)
    captured: list[object] = [
        value if isinstance(value, comparable) else id(value) for value in values
    ]
    return getattr(function, "__code__", None), captured
