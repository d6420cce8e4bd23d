"""Runs a script, a module or code as plain `python` would."""

from __future__ import annotations

import builtins
import os
import runpy
import sys
from importlib.machinery import BuiltinImporter, SourceFileLoader, SourcelessFileLoader
from types import ModuleType, TracebackType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable, NoReturn

_HERE = os.path.dirname(__file__)
# As far as a script's first lines say what runs it. pip's can start with a line for the shell.
_HEAD_BYTES = 4096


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
    if _may_be_a_command(target):
        target = sys.argv[0] = find_command(target) or target
    path = _as_python_names_it(target)
    if _is_importable(path):  # A directory or a zip file.
        sys.path.insert(0, path)
        runpy._run_module_as_main("__main__", False)  # type: ignore[attr-defined]
        return
    if _has_first_entry():
        sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    _run_file(path, main)


def _may_be_a_command(target: str) -> bool:
    """Whatever `python` would run under that name comes first."""
    if os.path.dirname(target):
        return False
    if os.path.isdir(target):
        return not any(name.startswith("__main__.") for name in os.listdir(target))
    return not os.path.exists(target)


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


def is_this_python(target: str) -> bool:
    """Exits if `target` names another interpreter, which need not have cachedssl."""
    is_named_so = os.path.basename(target).lower().rstrip("0123456789.ext") in ("python", "pypy")
    if not is_named_so or not (os.path.dirname(target) or _may_be_a_command(target)):
        return False

    import shutil

    path = shutil.which(target)
    if path is not None and _interpreter(path) != _interpreter(sys.executable):
        fail(f"{path} is not {sys.executable}, which runs cachedssl. Use: {target} -m cachedssl")
    return path is not None


def _interpreter(path: str) -> tuple[str, str]:
    """Virtual environments link to one program, and differ in their pyvenv.cfg."""
    config = os.path.realpath(os.path.join(os.path.dirname(path), "..", "pyvenv.cfg"))
    return os.path.realpath(path), config if os.path.exists(config) else ""


def fail(problem: str) -> NoReturn:
    print(f"python -m cachedssl: error: {problem}", file=sys.stderr)
    sys.exit(2)


def find_command(name: str) -> str | None:
    """The command's path, or None if there is none. Exits if it is not written in Python."""
    import shutil
    import sysconfig

    path = shutil.which(name)
    if path is None or _is_python(path):
        return path
    behind_shim = shutil.which(name, path=sysconfig.get_path("scripts"))  # As pyenv has them.
    if behind_shim is not None and _is_python(behind_shim):
        return behind_shim
    fail(f"{path} is not a Python script")


def _is_python(path: str) -> bool:
    if sys.platform == "win32":  # pip's launchers are programs with a zip file at their end.
        import zipfile

        return path.lower().endswith(".py") or zipfile.is_zipfile(path)
    try:
        with open(path, "rb") as file:
            first, _, rest = file.read(_HEAD_BYTES).partition(b"\n")
    except PermissionError:  # Only a compiled program can be run without being read.
        return False
    if not first.startswith(b"#!"):
        return False
    return b"python" in first or b"pypy" in first or rest.startswith(b"'''exec' ")
