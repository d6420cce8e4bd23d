"""Is a library's factory the one that cachedssl knows, and what does it read?"""

from __future__ import annotations

import os
import re
from contextlib import contextmanager
from types import FunctionType, ModuleType
from typing import Any, Iterable, Iterator

from .._diagnostics import events
from .._errors import USE_A_LISTED_VERSION, ContextError, Uncacheable, does_not_load, replaced_by
from .._patches import STANDARD_CONTEXTS, Function, global_of, module_of, unhooked


def unexpected(name: str) -> Uncacheable:
    return Uncacheable(f"{name} is not as cachedssl expects", USE_A_LISTED_VERSION)


def require_stock(found: object, name: str, module: str) -> Function:
    """The function that was `found` under `name`, provided that `module` wrote it."""
    function: Function | None = unhooked(found)
    if function is not None and module_of(function) != module:
        raise Uncacheable(f"other code has replaced {module}'s {name}")
    if type(function) is not FunctionType:  # It is missing, or compiled, so that we cannot read it.
        raise unexpected(f"{module}'s {name}")
    return function


def require_known(found: object, name: str, module: str, vocabulary: str) -> Function:
    """The same, provided that it uses no name or environment variable outside `vocabulary`.

    A version that reads something new could depend on it, and that would not be in the key.
    """
    function = require_stock(found, name, module)
    if not _words_of(function).issubset(vocabulary.split()):
        raise unexpected(f"{module}'s {name}")
    return function


def _words_of(function: Function) -> set[str]:
    """The names that it uses, and each of its strings that looks like an environment variable."""
    code = function.__code__
    words = set(code.co_names)
    for constant in code.co_consts:
        if re.fullmatch(r"[A-Z_][A-Z0-9_]*", str(constant)):
            words.add(constant)
    return words


def require_standard(context_class: type) -> None:
    if context_class.__module__ not in STANDARD_CONTEXTS:
        raise replaced_by(context_class)


def default_context_factory(ssl: ModuleType) -> Function:
    """`ssl` is the module that the library uses, which may be a later copy than ours."""
    require_standard(ssl.SSLContext)
    return require_stock(ssl.create_default_context, "create_default_context", "ssl")


def parameters(function: Function) -> tuple[str, ...]:
    code = function.__code__
    return code.co_varnames[: code.co_argcount]


def by_name(function: Function, args: Iterable[object], kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments of a call of a method, apart from `self`. Defaults are left out."""
    given = dict(zip(parameters(function)[1:], args))
    given.update(kwargs)
    return given


def hidden_inputs(functions: tuple[Function, ...]) -> tuple[object, ...]:
    """Everything but arguments and files that can shape the context which `functions` make."""
    key_log = os.environ.get("SSLKEYLOGFILE")
    if key_log:
        key_log = os.path.abspath(key_log)
    inputs: list[object] = [
        key_log,
        os.environ.get("SSL_CERT_FILE"),
        os.environ.get("SSL_CERT_DIR"),
    ]
    for function in functions:
        inputs.append(function.__defaults__)
        for name in function.__code__.co_names:
            value = global_of(function, name)
            if isinstance(value, list):  # A key has to be hashable, and a list may change.
                value = tuple(value)
            inputs.append(value)
    return tuple(inputs)


def left_alone(error: ContextError, source: type | str) -> None:
    """If its files do not load, the library will raise its own error, or ask for a password."""
    if not isinstance(error, Uncacheable):
        error = does_not_load()
    events.not_cached(error, source)


@contextmanager
def or_left_alone(source: type | str) -> Iterator[None]:
    try:
        yield
    except ContextError as error:
        left_alone(error, source)
