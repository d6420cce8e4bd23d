"""Runs a script, a module or code as plain `python` would."""

from __future__ import annotations

import builtins
import os
import pkgutil
import runpy
import sys
from importlib.machinery import BuiltinImporter, SourceFileLoader, SourcelessFileLoader
from types import ModuleType, TracebackType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable

_HERE = os.path.dirname(__file__)


def run(runner: Callable[[str, ModuleType], None], target: str, arguments: list[str]) -> None:
    launcher, main = sys.modules["__main__"], ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __loader__=BuiltinImporter)
    if "__annotations__" in vars(launcher):  # Up to Python 3.13.
        vars(main)["__annotations__"] = {}
    sys.modules["__main__"] = main
    sys.argv[:] = [target, *arguments]
    if _has_first_entry():
        del sys.path[0]  # That entry is the launcher's.
    try:
        runner(target, main)
    except SystemExit:
        raise
    except BaseException as error:
        _hide_our_frames(error)
        raise  # The interpreter sets the exit status, and dies of SIGINT after Ctrl-C.


def _has_first_entry() -> bool:
    """Whether Python puts the program's directory on sys.path."""
    return not (sys.flags.isolated or getattr(sys.flags, "safe_path", False))


def run_module(name: str, main: ModuleType) -> None:
    sys.argv[0] = "-m"
    if _has_first_entry():
        sys.path.insert(0, os.getcwd())
    runpy._run_module_as_main(name)  # type: ignore[attr-defined]  # `python -m` calls it.


def run_code(source: str, main: ModuleType) -> None:
    if sys.version_info >= (3, 14):
        import textwrap

        source = textwrap.dedent(source)
    sys.argv[0] = "-c"
    if _has_first_entry():
        sys.path.insert(0, "")
    exec(compile(source, "<string>", "exec", dont_inherit=True), vars(main))


def run_script(target: str, main: ModuleType) -> None:
    path = _as_python_names_it(target)
    if pkgutil.get_importer(path):  # A directory or a zip file.
        sys.path.insert(0, path)
        runpy._run_module_as_main("__main__", False)  # type: ignore[attr-defined]
        return
    if _has_first_entry():
        sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    _run_file(path, main)


def _as_python_names_it(target: str) -> str:
    if sys.version_info < (3, 9):
        return target
    if sys.platform == "win32":
        return os.path.abspath(target)
    return os.path.join(os.getcwd(), target)


def _run_file(path: str, main: ModuleType) -> None:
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
