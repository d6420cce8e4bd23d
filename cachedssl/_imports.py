"""Calls back once the program has imported a module, without importing it."""

from __future__ import annotations

import sys
from importlib import import_module

TYPE_CHECKING = False  # Every process under the launcher imports this file, and typing is slow.
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any, Callable, Collection

    AfterImport = Callable[[ModuleType], None]

PACKAGE = __name__.rpartition(".")[0]  # A vendored copy has a longer name than "cachedssl".


class ImportWatcher:
    """A finder that finds nothing itself. It wraps the loader that the others come up with."""

    def __init__(self, names: Collection[str], after_import: AfterImport) -> None:
        self._names = names
        self._after_import = after_import
        self._asking: set[str] = set()  # Another finder of this kind may ask us in turn.

    def start(self) -> None:
        """Also calls back for each module that the program has imported already."""
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)
        for name in self._names:
            if sys.modules.get(name):
                module = import_module(name)  # This waits if another thread is still importing it.
                self._after_import(module)

    def stop(self) -> None:
        # A new list, since an import in another thread may be going through the old one.
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self._names or name in self._asking:
            return None

        from importlib.util import find_spec

        self._asking.add(name)
        try:
            spec = find_spec(name)  # It asks every finder, and this one now passes.
        finally:
            self._asking.discard(name)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader, self._after_import)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any, after_import: AfterImport) -> None:
        self._loader = loader
        self._after_import = after_import

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        if module.__spec__:  # The module sees only its real loader.
            module.__loader__ = self._loader
            module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        if sys.modules.get(module.__name__) is module:
            forget_unloaded_modules()
            self._after_import(module)


def forget_unloaded_modules() -> None:
    """ddtrace, pyfakefs and mock.patch.dict take modules out of sys.modules, ours among them.

    `from . import name` would still find the old one on its package, beside new copies of the rest.
    """
    for package_name, package in sys.modules.copy().items():
        if package_name == PACKAGE or package_name.startswith(f"{PACKAGE}."):
            _forget_unloaded_children(package_name, package)


def _forget_unloaded_children(package_name: str, package: ModuleType) -> None:
    for name, value in vars(package).copy().items():
        full_name = f"{package_name}.{name}"
        is_child = type(value) is type(sys) and value.__name__ == full_name
        if is_child and full_name not in sys.modules:
            delattr(package, name)
