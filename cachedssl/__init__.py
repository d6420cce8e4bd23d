"""Load each CA bundle once in requests, without changing who is trusted."""

__version__ = "0.3.0"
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

_MODULES = {
    "CachedSSLAdapter": "._adapter",
    "ClientCert": "._options",
    "ContextCache": "._tls.cache",
    "Report": "._report",
    "Session": "._adapter",
    "cache_clear": "._context",
    "cache_info": "._context",
    "get_context": "._context",
    "install": "._install",
    "is_installed": "._install",
    "report": "._report",
    "uninstall": "._install",
    "warm_up": "._context",
}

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
    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if _MODULES[name] != "._report":
            import_module("requests.adapters")  # Under the launcher, its import starts ours.
        value = globals()[name] = getattr(import_module(_MODULES[name], __name__), name)
        return value

    def __dir__() -> list:
        return sorted({*globals(), *__all__})


del TYPE_CHECKING
