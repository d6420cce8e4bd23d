"""Load each CA bundle once in requests, without changing who is trusted."""

import sys as _sys

from ._imports import forget_unloaded_modules as _forget_unloaded_modules

__version__ = "0.4.0"
__all__ = [
    "CachedSSLAdapter",
    "ClientCert",
    "ContextCache",
    "Report",
    "Session",
    "cache_clear",
    "cache_info",
    "get_context",
    "install",
    "is_installed",
    "report",
    "uninstall",
    "warm_up",
]

_NAMES = {
    "cachedssl._adapter": ("CachedSSLAdapter", "Session"),
    "cachedssl._context": ("cache_clear", "cache_info", "get_context", "warm_up"),
    "cachedssl._install": ("install", "is_installed", "uninstall"),
    "cachedssl._options": ("ClientCert",),
    "cachedssl._report": ("Report", "report"),
    "cachedssl._tls.cache": ("ContextCache",),
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names}
_used: "set[str]" = set()

TYPE_CHECKING = False  # Importing typing for this would slow down `python -m cachedssl`.
if TYPE_CHECKING:
    from ._adapter import CachedSSLAdapter, Session
    from ._context import cache_clear, cache_info, get_context, warm_up
    from ._install import install, is_installed, uninstall
    from ._options import ClientCert
    from ._report import Report, report
    from ._tls.cache import ContextCache
else:
    # gevent has to patch ssl before anything imports it, and sorted imports put cachedssl above
    # gevent and grequests. So nothing is imported until a name is used.
    # Nor is a value kept here: pyfakefs unloads the modules that were imported under its fakes.
    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if name not in _used or _MODULES[name] not in _sys.modules:
            if _MODULES[name] != "cachedssl._report":
                __import__("requests.adapters")  # Under the launcher, its import starts ours.
            _forget_unloaded_modules()
            __import__(_MODULES[name])
            _used.add(name)
        return getattr(_sys.modules[_MODULES[name]], name)

    def __dir__() -> list:
        return sorted({*globals(), *__all__})


del TYPE_CHECKING
