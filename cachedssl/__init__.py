"""Load each CA bundle once in requests, without changing who is trusted."""

__version__ = "0.2.0"
__all__ = [
    "CachedSSLAdapter",
    "ClientCert",
    "ContextCache",
    "Session",
    "cache_clear",
    "cache_info",
    "get_context",
    "install",
    "is_installed",
    "report",
    "uninstall",
]

TYPE_CHECKING = False  # Importing typing for this would slow down `python -m cachedssl`.
if TYPE_CHECKING:
    from ._adapter import CachedSSLAdapter, Session
    from ._client_cert import ClientCert
    from ._functions import cache_clear, cache_info, get_context
    from ._install import install, is_installed, uninstall
    from ._report import report
    from ._tls.cache import ContextCache
else:
    # gevent has to patch ssl before anything imports it, and sorted imports put cachedssl above
    # gevent and grequests. So nothing is imported until a name is used.
    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name == "report":
            modules = ["._report"]
        elif name in __all__:
            # requests is first, because under `python -m cachedssl` its import starts ours.
            modules = ["requests", "._install", "._adapter", "._functions"]
        else:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        for module in modules:
            names = vars(import_module(module, __name__))
            if name in names and module != "requests":
                return globals().setdefault(name, names[name])

    def __dir__() -> list:
        return sorted({*globals(), *__all__})


del TYPE_CHECKING
