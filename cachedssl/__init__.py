"""Load each CA bundle once in requests, without changing who is trusted."""

__version__ = "0.6.0"
__all__ = [
    "CacheInfo",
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

TYPE_CHECKING: bool = False  # Without the annotation, Jedi takes the next branch for dead code.
if TYPE_CHECKING:
    from ._adapter import CachedSSLAdapter, Session
    from ._context import cache_clear, cache_info, get_context, warm_up
    from ._install import install, is_installed, uninstall
    from ._options import ClientCert
    from ._report import Report, report
    from ._tls.cache import CacheInfo, ContextCache
else:
    # gevent has to patch ssl before anything imports it, and sorted imports put cachedssl above
    # gevent and grequests. So nothing is imported until a name is used.
    # Nor is a value kept here: pyfakefs unloads the modules that were imported under its fakes.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if name in ("Report", "report"):  # These two need no requests.
            from ._report import Report, report

            return Report if name == "Report" else report

        from ._api import find

        return find(name)

    def __dir__() -> list:
        return sorted({*globals(), *__all__})
