"""Imports requests and the rest of the package, when a program first uses a public name."""

from ._imports import forget_unloaded_modules

__import__("requests.adapters")  # Under the launcher, its import starts ours. So it comes first.
forget_unloaded_modules()

from . import _adapter, _context, _install  # noqa: E402


def find(name: str) -> object:
    for module in (_adapter, _install, _context):
        if hasattr(module, name):
            return getattr(module, name)
    raise AttributeError(name)
