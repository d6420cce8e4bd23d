"""Installs cachedssl right after the program has imported urllib3, and then requests.

Importing them first would break a program that patches ssl with gevent.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any, Callable

_PACKAGES = ("urllib3", "requests")


def install_on_import(share_connections: bool) -> None:
    imported: list[str] = []

    def after_import(name: str) -> None:
        from .._install import install_for_launcher

        install_for_launcher(share_connections, is_first_call=not imported)
        imported.append(name)

    sys.meta_path.insert(0, _Finder(after_import))
    for name in _PACKAGES:
        if name in sys.modules:  # sitecustomize or a .pth file has imported it.
            after_import(name)


class _Finder:
    def __init__(self, after_import: Callable[[str], None]) -> None:
        self._after_import = after_import
        self._asking: set[str] = set()  # Another finder of this kind may ask us in turn.

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _PACKAGES or name in self._asking:
            return None
        self._asking.add(name)
        try:
            finders = (finder for finder in list(sys.meta_path) if hasattr(finder, "find_spec"))
            spec = next(filter(None, (f.find_spec(name, path, target) for f in finders)), None)
        finally:
            self._asking.discard(name)
        if spec and spec.submodule_search_locations and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader, self._after_import)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any, after_import: Callable[[str], None]) -> None:
        self._loader, self._after_import = loader, after_import

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        if module.__spec__:
            module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        if sys.modules.get(module.__name__) is module and "urllib3" in sys.modules:
            self._after_import(module.__name__)
