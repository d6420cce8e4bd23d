"""Puts hooks on other libraries, takes them off again, and tells who wrote a function."""

from __future__ import annotations

import functools
from types import FunctionType, MethodType
from typing import Any, Callable

Function = Callable[..., Any]

# The modules of context classes that are the ssl module's, or gevent's cooperative copy of it.
STANDARD_CONTEXTS = ("ssl", "gevent.ssl", "gevent._ssl3")


class Hook:
    """A wrapper around `owner.name`. One that another patch has covered has to stay in place."""

    def __init__(self, owner: object, name: str, wrap: Callable[[Function], Function]) -> None:
        self.owner = owner
        self.name = name
        self.wrap = wrap

    @property
    def current(self) -> Function | None:
        found: Function | None = vars(self.owner).get(self.name)
        return found

    @property
    def is_outermost(self) -> bool:
        return _is_hook(self.current)

    def add(self) -> None:
        original = self.current
        if original is not None and not self.is_outermost:
            setattr(self.owner, self.name, functools.wraps(original)(self.wrap(original)))

    def remove(self) -> None:
        if self.is_outermost:
            setattr(self.owner, self.name, _wrapped_by(self.current))


def bind(original: Function, instance: object) -> Function:
    """As attribute access would. An earlier patch need not be a function."""
    if not hasattr(original, "__get__"):
        return original
    bound: Function = original.__get__(instance, type(instance))
    return bound


def module_of(function: object) -> str:
    """Where a function or method was written. A wrapper can copy __module__, but not this."""
    if type(function) is MethodType:
        function = function.__func__
    if type(function) is not FunctionType:
        return ""
    name: str = function.__globals__.get("__name__", "")
    return name


def is_stock(function: object, module: str) -> bool:
    """Whether `module` wrote `function`, apart from any hooks that cachedssl has put around it."""
    while module_of(function) != module:
        if not _is_hook(function):
            return False
        function = _wrapped_by(function)
    return True


def unhooked(function: Any) -> Function | None:
    """What is beneath cachedssl's hooks, if `function` is one."""
    while _is_hook(function):
        function = _wrapped_by(function)
    found: Function | None = function
    return found


def _is_hook(function: object) -> bool:
    return module_of(function).startswith("cachedssl.") and hasattr(function, "__wrapped__")


def _wrapped_by(hook: Any) -> object:
    return hook.__wrapped__
