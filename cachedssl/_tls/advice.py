"""Warnings about a load. Nothing here changes a context."""

from __future__ import annotations

import functools
import os
import ssl
from contextlib import suppress
from typing import Any

from .files import Snapshot, hashed_entries
from .settings import ContextKey

_COPIES_BEFORE_WARNING = _RELOADS_BEFORE_WARNING = 3


def about_files(
    context: ssl.SSLContext, accepted: list[tuple[str, bytes]], directories: list[Snapshot]
) -> list[str]:
    """What OpenSSL passed over. `accepted` has the name and content of each file that it took."""
    warnings = [
        f"{directory.path} holds certificates but no hash links, so none of them is trusted. "
        f"Run: openssl rehash {directory.path}"
        for directory in directories
        if not hashed_entries(directory.path)
        and any(n.lower().endswith((".pem", ".crt", ".cer")) for n in os.listdir(directory.path))
    ]
    if accepted and hasattr(context, "cert_store_stats"):  # pyOpenSSL's has none.
        (_, data), *others = accepted
        # The usual case needs no scan: one text file, with as many blocks as OpenSSL took.
        is_text = b"\0" not in data and b"\x30\x82" not in data
        if others or not is_text or data.count(b"BEGIN") != context.cert_store_stats()["x509"]:
            from .._formats.ca import skipped_warnings

            warnings += skipped_warnings(context, accepted)
    return warnings


def about_reloads(reloads: int, maxsize: int) -> list[str]:
    return [
        f"A cache of {maxsize} contexts keeps loading what it has evicted. "
        "Pass cache=cachedssl.ContextCache(maxsize=...) with a larger size."
    ] * (reloads >= _RELOADS_BEFORE_WARNING)


def about_lookalikes(key: ContextKey, known: set[ContextKey]) -> list[str]:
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
