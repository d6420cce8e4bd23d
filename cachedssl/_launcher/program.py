"""Runs a script or a module as plain `python` would."""

from __future__ import annotations

import builtins
import os
import runpy
import sys
from importlib.machinery import BuiltinImporter, SourceFileLoader, SourcelessFileLoader
from types import ModuleType, TracebackType

_HERE = os.path.dirname(__file__)


def run(target: str, arguments: list[str], is_module: bool) -> None:
    launcher, main = sys.modules["__main__"], ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __loader__=BuiltinImporter)
    if "__annotations__" in vars(launcher):  # Up to Python 3.13.
        vars(main)["__annotations__"] = {}
    sys.modules["__main__"] = main
    sys.argv[:] = ["-m" if is_module else target, *arguments]
    try:
        if is_module:
            runpy._run_module_as_main(target)  # type: ignore[attr-defined]  # `python -m` calls it.
        else:
            _run_path(target, main)
    except SystemExit:
        raise
    except BaseException as error:
        _hide_our_frames(error)
        raise  # The interpreter sets the exit status, and dies of SIGINT after Ctrl-C.


def _run_path(target: str, main: ModuleType) -> None:
    path = os.path.join(os.getcwd(), target) if sys.version_info >= (3, 9) else target
    has_current_directory = not (sys.flags.isolated or getattr(sys.flags, "safe_path", False))
    if has_current_directory:
        del sys.path[0]  # `python -m cachedssl` put it there.
    if _is_importable(path):  # A directory or a zip file.
        sys.path.insert(0, path)
        return runpy._run_module_as_main("__main__", False)  # type: ignore[attr-defined,no-any-return]
    if has_current_directory:
        sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    loader = (SourcelessFileLoader if path.endswith(".pyc") else SourceFileLoader)("__main__", path)
    try:
        source = loader.get_data(path)
    except OSError as error:
        cause = f"[Errno {error.errno}] {error.strerror}"
        print(f"{sys.executable}: can't open file {path!r}: {cause}", file=sys.stderr)
        sys.exit(2)
    vars(main).update(__file__=path, __loader__=loader)
    if sys.version_info < (3, 15):
        vars(main)["__cached__"] = None
    if path.endswith(".pyc"):
        code = loader.get_code("__main__")
    else:
        code = compile(source, path, "exec", dont_inherit=True)
    exec(code or "", vars(main))


def _is_importable(path: str) -> bool:
    for hook in sys.path_hooks:
        try:
            hook(path)
        except ImportError:
            continue
        return True
    return False


def _hide_our_frames(error: BaseException) -> None:
    """Have the program's excepthook see the traceback from its own first frame on."""
    hook, first = sys.excepthook, error.__traceback__
    while first and os.path.dirname(first.tb_frame.f_code.co_filename) == _HERE:
        first = first.tb_next

    def excepthook(
        kind: type[BaseException], value: BaseException, _: TracebackType | None
    ) -> None:
        sys.excepthook, sys.last_traceback = hook, first
        hook(kind, value.with_traceback(first), first)

    sys.excepthook = excepthook
