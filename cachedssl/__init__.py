"""Load each CA bundle once in requests, without changing who is trusted."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

__all__ = [
    "CachedSSLAdapter",
    "ContextCache",
    "Session",
    "cache_clear",
    "cache_info",
    "get_context",
    "install",
    "is_installed",
    "uninstall",
]

if TYPE_CHECKING:
    from ._adapter import CachedSSLAdapter, Session
    from ._cache import ContextCache
    from ._functions import cache_clear, cache_info, get_context
    from ._install import install, is_installed, uninstall
else:
    # gevent has to patch ssl before anything imports it, and sorted imports put cachedssl above
    # gevent and grequests. So nothing is imported until a name is used.
    def __getattr__(name: str) -> object:
        if name in __all__:
            for module in ("._cache", "._functions", "._adapter", "._install"):
                names = vars(_import_module(module, __name__))
                if name in names:
                    return globals().setdefault(name, names[name])
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
