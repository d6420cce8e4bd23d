"""The launcher starts the program, and gets out of its way. Plain `python` is the oracle."""

import os
import py_compile
import re
import shlex
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

import cachedssl

from .support import (
    AUTO,
    CHILD,
    FETCH,
    IS_PYPY,
    ROOT,
    needs_posix,
    needs_symlinks,
)

HERE = Path(__file__).parent
SHOW = """
import sys
print(sys.argv, sys.path[0], __name__, __spec__ and __spec__.name, __package__, __file__)
print(sorted(globals()), type(__loader__).__name__, sys.modules["__main__"].__dict__ is globals())
print(sys.flags, sys.path, sys._getframe().f_back and sys._getframe().f_back.f_code.co_name)
for name, value in sorted(__import__("os").environ.items()):
    if "COVERAGE" not in name and name not in ("PYTHONPATH", "CACHEDSSL_FLAGS", "CACHEDSSL_PYTHON"):
        print(name, ascii(value))
print({"ssl", "socket", "urllib3", "requests", "logging", "argparse"} & set(sys.modules))
"""
SITE = str(ROOT / "cachedssl" / "_launcher" / "site")
COVERING = (
    f"cachedssl: covering processes that run on {sys.executable}. "
    "Those that use the cache say so.\n"
)


@pytest.mark.parametrize(
    "target",
    [
        *("app/tool.py", "./app/../app/tool.py", "-- app/tool.py", "app", "tool.pyc"),
        *("-m app.tool", "-mapp", pytest.param("link.py", marks=needs_symlinks)),
    ],
)
def test_the_program_sees_what_python_gives_it(target, run, write, tmp_path):
    for name in ("tool", "__main__"):
        path = write(SHOW.encode(), f"app/{name}.py")
    if target == "link.py":
        (tmp_path / "link.py").symlink_to("app/tool.py")
    py_compile.compile(path, tmp_path / "tool.pyc")
    arguments = [*target.split(), "--report", "--", "-m", "--help"]
    plain = run(*arguments)
    assert plain[0] == 0
    assert run("-m", "cachedssl", *arguments) == plain


@pytest.mark.parametrize("target", ["program.py", "-m program"])
@pytest.mark.parametrize(
    "source",
    [
        "raise SystemExit(3)",
        "raise SystemExit('message')",
        "def f():\n    raise KeyError(1) from OSError()\nf()",
        "import os, signal, time\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.\n"
        "os.kill(os.getpid(), signal.SIGINT); time.sleep(30)",
        "import os, signal, time; os.kill(os.getpid(), signal.SIGTERM); time.sleep(30)",
        "import sys; sys.excepthook = lambda *e: print(e[2].tb_frame.f_code.co_name); 1 / 0",
        "syntax error",
    ],
)
def test_it_ends_as_it_does_under_python(source, target, run, write):
    write(source.encode(), "program.py")
    plain = run(*target.split())
    assert plain[0] != 0
    status, output, errors = run("-m", "cachedssl", "--report", *target.split())
    errors, _, report = errors.partition("cachedssl: ")
    assert (status, output, errors) == plain
    # Then nothing runs at exit. On Windows, os.kill is always that abrupt.
    is_killed = "SIGTERM" in source or ("SIGINT" in source and (IS_PYPY or os.name == "nt"))
    assert report.startswith("0 CA loads") != is_killed


def test_usage(run):
    assert run("-m", "cachedssl", "--version") == (0, f"cachedssl {cachedssl.__version__}\n", "")
    assert "--share-connections" in run("-m", "cachedssl", "--help")[1]
    for arguments, status, cause in [
        ([], 2, "name a script"),
        (["--report", "-m"], 2, "name a script"),
        (["--fast", "a.py"], 2, "unrecognized arguments: --fast"),
        (["absent.py"], 2, "can't open file .*absent.py"),
        (["-m", "absent"], 1, "No module named absent"),
    ]:
        result = run("-m", "cachedssl", *arguments)
        assert result[0] == status
        assert re.search(cause, result[2])


@pytest.mark.parametrize("shares", [False, True])
def test_requests_is_cached_and_still_refuses(shares, launch):
    flags = ["--report", *["--share-connections"] * shares]
    status, output, errors = launch(
        FETCH, 'print(fetch()); requests.get(os.environ["OTHER_URL"])', flags=flags
    )
    assert (status, output) == (1, "[1, 1, 1]\n" if shares else "[1, 2, 3]\n")
    assert "CERTIFICATE_VERIFY_FAILED" in errors
    assert "cachedssl: 1 CA load, " in errors
    assert ("reused 2 times" in errors) == shares


def test_urllib3_alone_does_not_bring_in_requests(launch):
    status, _, errors = launch("""
        import os, sys, urllib3
        for _ in range(3):
            manager = urllib3.PoolManager(ca_certs=os.environ["REQUESTS_CA_BUNDLE"])
            manager.request("GET", os.environ["URL"])
        assert "requests" not in sys.modules
        assert type(urllib3.__loader__).__name__ == "SourceFileLoader"
    """)
    assert (status, errors[:30]) == (0, "cachedssl: 1 CA load, 2 saved ")


@pytest.mark.parametrize("first", ["import requests", "from cachedssl import get_context"])
def test_a_programs_own_install_keeps_its_options(first, launch):
    result = launch(
        first,
        FETCH,
        """
        import cachedssl
        with cachedssl.install(cache=cachedssl.ContextCache(), share_connections=False):
            assert fetch() == [1, 2, 3] and cachedssl.cache_info().misses == 0
        assert fetch() == [4, 4, 4]
        cachedssl.uninstall()
        assert fetch() == [5, 6, 7] and not cachedssl.is_installed()
        """,
        flags=["--share-connections"],
    )
    assert result == (0, "", "")


@needs_posix
@pytest.mark.parametrize("before", ["", "cachedssl.uninstall()", "import requests"])
def test_an_option_that_install_does_not_name_keeps_the_operators_value(before, launch):
    result = launch(
        f"import cachedssl; {before or 'pass'}; cachedssl.install(); cachedssl.install()",
        FETCH,
        """
        from http.client import HTTPSConnection
        def is_covered():
            return "wrap_socket" in vars(HTTPSConnection("localhost")._context)
        assert fetch() == [1, 1, 1] and is_covered()
        cachedssl.uninstall()
        cachedssl.install(other_clients=False)
        assert fetch() == [2, 2, 2] and not is_covered()
        """,
        flags=["--share-connections", "--other-clients"],
    )
    assert result == (0, "", "")


@pytest.mark.parametrize("is_joined", [False, True])
def test_code_sees_what_python_gives_it(is_joined, run):
    source = SHOW.replace(", __file__", "")
    arguments = ["-c" + source] if is_joined else ["-c", source]
    plain = run(*arguments, "--report")
    assert plain[0] == 0
    assert run("-m", "cachedssl", *arguments, "--report") == plain


def test_code_is_cached_and_fails_as_it_would(run):
    status, _, errors = run("-m", "cachedssl", "--report", "-c", FETCH + "fetch(); 1 / 0")
    assert (status, errors.count("File ")) == (1, 1)
    assert "ZeroDivisionError: division by zero\ncachedssl: 1 CA load, 2 saved" in errors


@needs_posix
@pytest.mark.parametrize(
    "head",
    [
        f"#!{sys.executable}\n",
        f"#!/bin/sh\n'''exec' {sys.executable} \"$0\" \"$@\"\n' '''\n",
    ],
)
def test_a_command_on_path(head, run, write, tmp_path):
    command = write((head + SHOW).encode(), "bin/tool")
    os.chmod(command, 0o755)
    (tmp_path / "tool").mkdir()  # A project often has a package of the same name.
    path = str(tmp_path / "bin")
    plain = run("worker", program=command, PATH=path)
    assert plain[0] == 0
    assert run("-m", "cachedssl", "tool", "worker", PATH=path) == plain
    write(b"print('local')", "tool/__main__.py")
    assert run("-m", "cachedssl", "tool", "worker", PATH=path) == plain
    assert run("-m", "cachedssl", "./tool", PATH=path)[1] == "local\n"
    assert run("-m", "cachedssl", "tool", PATH=str(tmp_path / "absent"))[1] == "local\n"


@needs_posix
@pytest.mark.parametrize("target", ["./entrypoint.sh", "entrypoint.sh", "tool", "sh entrypoint.sh"])
def test_another_kind_of_program_runs_with_its_python_children_covered(
    target, run, write, tmp_path
):
    write((FETCH + "fetch(); requests.get(os.environ['OTHER_URL'])").encode(), "app.py")
    script = f'#!/bin/sh\n# Starts python.\nyes | head -1; exec "{sys.executable}" "$@"\n'
    for name in ("entrypoint.sh", "bin/tool"):
        os.chmod(write(script.encode(), name), 0o755)
    path = str(tmp_path / "bin") + os.pathsep + os.environ["PATH"]
    status, output, errors = run(
        "-m", "cachedssl", "--report", *target.split(), "app.py", PATH=path
    )
    assert (status, output) == (1, "y\n")
    assert errors.startswith(COVERING + "Traceback")  # `yes` has died of SIGPIPE in silence.
    assert re.search("(?s)CERTIFICATE_VERIFY_FAILED.*cachedssl: 1 CA load, [23] saved", errors)


@needs_posix
@pytest.mark.parametrize(
    ("content", "mode", "cause"),
    [
        (b"#!/bin/sh\n", 0o644, "Permission denied"),
        (b"#!/bin/sh\r\n", 0o755, "#! line"),
        (b"\x7fELF\0python", 0o755, "Exec format error"),
    ],
)
def test_a_program_that_cannot_be_run_gets_one_line(content, mode, cause, run, write):
    os.chmod(write(content, "tool"), mode)
    status, output, errors = run("-m", "cachedssl", "./tool")
    assert (status, output, errors.count("\n")) == (2, "", 1)
    assert re.search(f"cannot run ./tool.*{cause}", errors)


@needs_posix
@pytest.mark.parametrize(
    "head", ["#!{}\n", "#!{} -u\n", "#!/bin/sh\n'''exec' \"{}\" \"$0\"\n' '''\n"]
)
def test_another_python_runs_uncovered_and_says_so(head, run, write, tmp_path):
    venv.create(tmp_path / "other", symlinks=True)
    python, source = tmp_path / "other/bin/python", "import os; print(os.environ['PYTHONPATH'])"
    for name in ("bin/tool", "app.py"):
        os.chmod(write((head.format(python) + source).encode(), name), 0o755)
    line = (
        f"cachedssl: {python} is another Python, "
        f"so only processes that it starts on {sys.executable} are covered\n"
    )
    for target in (["tool"], ["bin/tool"], [str(python), "app.py"]):
        result = run("-m", "cachedssl", *target, PATH=str(tmp_path / "bin"))
        assert result == (0, f"{SITE}:{ROOT}\n", line)
    write(f"#!/usr/bin/env python3\n{source}".encode(), "manage")
    for target in (["./app.py"], ["manage"], [sys.executable, "-u", "bin/tool"]):
        assert run("-m", "cachedssl", *target) == (0, f"{SITE}:{ROOT}\n", "")


@pytest.mark.parametrize("flags", ["-I", "-E", "-S", "-uE", "-X utf8 -W error -BI"])
def test_a_python_that_ignores_the_environment_says_so(flags, run):
    command = *flags.split(), "-c", "import sys; print(sys.flags)"
    status, output, errors = run("-m", "cachedssl", "--report", sys.executable, *command)
    assert (status, output) == run(*command)[:2]
    (line,) = errors.splitlines()
    assert f"not caching in {sys.executable} itself, since it has -{flags[-1]}." in line


@needs_posix
@pytest.mark.parametrize(("flag", "report"), [("-O", "0 CA loads"), ("-OI", "not caching")])
def test_a_commands_first_line_keeps_its_flags(flag, report, run, write, tmp_path):
    os.chmod(write(f"#!{sys.executable} {flag}\nassert False".encode(), "bin/tool"), 0o755)
    status, _, errors = run("-m", "cachedssl", "--report", "tool", PATH=str(tmp_path / "bin"))
    assert (status, errors[11:21]) == (0, report[:10])


@pytest.mark.parametrize("flags", ["-u", "-OO -B", "-X utf8 -X dev -W error"])
def test_the_options_of_the_launchers_own_python_reach_the_program(flags, run):
    source = "import sys; print(sys.flags, sys.stdout.write_through, sys._xoptions)"
    plain = run(*flags.split(), "-c", source, PYTHONUNBUFFERED="")
    assert run(*flags.split(), "-m", "cachedssl", "-c", source, PYTHONUNBUFFERED="") == plain


def test_a_program_on_standard_input(server, bundle):
    command = [sys.executable, "-m", "cachedssl", "--report", sys.executable, "-"]
    env = {**os.environ, "PYTHONPATH": str(ROOT), "URL": server.url, "REQUESTS_CA_BUNDLE": bundle}
    source = FETCH + "print(fetch())"
    result = subprocess.run(command, input=source, env=env, capture_output=True, text=True)
    assert (result.stdout, result.stderr[:29]) == ("[1, 2, 3]\n", "cachedssl: 1 CA load, 2 saved")


@needs_posix
@pytest.mark.parametrize("locale", ["", "C.UTF-8"])
def test_the_locale_is_as_it_would_be(locale, run):
    source = "import os, sys; print(sys.flags.utf8_mode, os.environ.get('LC_CTYPE'))"
    env = {"LANG": "C", "LC_ALL": "", "LC_CTYPE": locale}
    assert run("-m", "cachedssl", "-c", source, **env) == run("-c", source, **env)


def test_a_module_of_the_program_may_have_the_name_of_one_that_the_launcher_uses(run, write):
    write(b"print('mine')", "argparse.py")
    assert run("-m", "cachedssl", "-c", "import argparse; argparse.__name__") == (0, "mine\n", "")


@pytest.mark.parametrize("target", ["app/tool.py", "-m app.tool"])
def test_the_console_script(target, run, write):
    """This is the script that pip writes for the entry in pyproject.toml."""
    entry = re.search(r'(?m)^cachedssl = "(.*):(.*)"', (HERE.parent / "pyproject.toml").read_text())
    script = write("from {} import {} as main; main()".format(*entry.groups()).encode(), "bin/run")
    write(SHOW.encode(), "app/tool.py")
    plain = run(*target.split())
    assert plain[0] == 0
    assert run(script, *target.split()) == plain


@needs_posix
def test_other_clients_does_not_bring_in_urllib3(launch):
    status, _, errors = launch(
        """
        import os, sys
        assert "ssl" not in sys.modules
        from urllib.request import build_opener
        for _ in range(3):
            build_opener().open(os.environ["URL"]).close()
        assert "urllib3" not in sys.modules
        build_opener().open(os.environ["OTHER_URL"])
        """,
        flags=["--other-clients", "--report"],
    )
    assert status == 1
    assert "CERTIFICATE_VERIFY_FAILED" in errors
    assert "cachedssl: 1 CA load, 3 saved" in errors


@pytest.mark.parametrize("launcher", [[], ["-m", "cachedssl"]])
def test_options_come_from_the_environment(launcher, run):
    source = f"{AUTO}\n{FETCH}\nimport cachedssl; print(fetch(), cachedssl.cache_info().maxsize)"
    options = "--share-connections  --cache-size 100"
    assert run(*launcher, "-c", source, CACHEDSSL_OPTIONS=options) == (0, "[1, 1, 1] 100\n", "")


@pytest.mark.parametrize("bad", ["--fast", "app.py", "--cache-size=0", "--cache-size x", "--help"])
def test_a_bad_option_in_the_environment_stops_nothing(bad, run):
    source = f"{AUTO}\n{FETCH}\nprint(fetch())"
    status, output, errors = run("-c", source, CACHEDSSL_OPTIONS=f"{bad} --share-connections")
    (line,) = errors.splitlines()
    assert (status, output) == (0, "[1, 1, 1]\n")
    assert "CACHEDSSL_OPTIONS" in line
    assert re.split("[= ]", bad)[0] in line


def test_the_cache_size(run, write):
    source = """
import cachedssl
for number in [*range(70)] * 2:
    cachedssl.get_context(False, configure=globals().setdefault(number, lambda context: None))
info = cachedssl.cache_info()
print(info.hits / info.misses, info.maxsize)
cachedssl.cache_clear()
print(cachedssl.cache_info().maxsize)"""
    write(source.encode(), "child.py")
    launcher = "-m", "cachedssl", "--cache-size=140"
    output = run(*launcher, "-c", CHILD, CACHEDSSL_OPTIONS="--cache-size 5")[1]
    assert output == "1.0 140\n140\n"
    assert run("-m", "cachedssl", "child.py")[1].endswith(" 64\n64\n")
    for bad in (
        ["--cache-size"],
        ["--cache-size", "-1", "child.py"],
        ["--cache-size=", "child.py"],
    ):
        status, _, errors = run("-m", "cachedssl", *bad)
        assert (status, "--cache-size" in errors.splitlines()[-1]) == (2, True)


WITH_OPTIONS = [
    "-u -X utf8 -m app 1",
    "-um app",
    "-umapp",
    "-uc__import__('app')",
    "-uWerror app.py",
]


@pytest.mark.parametrize(
    "rest",
    [
        *("app.py -u", "-m app"),
        *WITH_OPTIONS,
        "-BuX utf8 -Oc __import__('app') -E",
    ],
)
def test_python_itself_as_the_command(rest, run, write):
    show = "import sys; print(sys.argv, sys.flags, sys.stdout.write_through); fetch()"
    write((FETCH + show).encode(), "app.py")
    folder, name = os.path.split(sys.executable)
    plain = run(*rest.split())
    for python in ([name], [sys.executable], ["--", name]):
        path = folder + os.pathsep + os.environ["PATH"]
        status, output, errors = run(
            "-m", "cachedssl", "--report", *python, *rest.split(), PATH=path
        )
        assert (status, output) == (0, plain[1])
        assert errors.startswith("cachedssl: 1 CA load, 2 saved")


def test_the_variable_does_not_reach_a_program_that_only_calls_install(run):
    source = f"import cachedssl; cachedssl.install()\n{FETCH}\nprint(fetch())"
    options = {"CACHEDSSL_OPTIONS": "--share-connections"}
    assert run("-c", source, **options)[1] == "[1, 2, 3]\n"
    assert run("-c", f"{AUTO}\n{source}", **options)[1] == "[4, 4, 4]\n"


def suggested(errors):
    """The command at the end of the first line."""
    return shlex.split(errors.splitlines()[0].rpartition(": ")[2])


@needs_posix
@pytest.mark.parametrize(
    "head", ["#!{} -E\n", "#!/bin/sh\n'''exec' '{}' -E \"$0\" \"$@\"\n' '''\n"]
)
def test_a_first_line_as_pipx_writes_it_gets_a_command_that_works(head, run, write):
    source = head.format(sys.executable) + FETCH + "fetch(); print(__import__('sys').argv[1:])"
    tool = write(source.encode(), "my bin/tool")
    os.chmod(tool, 0o755)
    errors = run("-m", "cachedssl", "--report", tool, "a b")[2]
    assert f"{tool} itself, since its #! line gives Python -E" in errors
    assert "a b" not in errors  # An argument may be a secret.
    program, *arguments = suggested(errors)
    status, output, errors = run(*arguments, "a b", program=program)
    assert (status, output) == (0, "['a b']\n")
    assert errors.startswith("cachedssl: 1 CA load, 2 saved")


@needs_posix
@pytest.mark.parametrize("target", [["my app.py"], [sys.executable, "my app.py"]])
def test_a_profiler_before_the_launcher_gets_a_command_that_works(target, run, write):
    write(b"def my_function(): pass\nmy_function()", "my app.py")
    status, output, errors = run("-u", "-m", "cProfile", "-m", "cachedssl", *target)
    assert (status, output) == (0, "")
    assert "cProfile is watching the launcher" in errors
    program, *arguments = suggested(errors)
    assert "my_function" in run(*arguments, program=program)[1]


def test_a_child_keeps_its_own_options(launch, write):
    write(b"from cachedssl import _switch; print(_switch.covers_other_clients)", "child.py")
    own = "import os; os.environ['CACHEDSSL_OPTIONS'] = '--other-clients'"
    assert launch(own, CHILD, flags=())[1] == "True\n"
    assert launch(CHILD, flags=())[1] == "False\n"


def test_a_sitecustomize_that_sets_pythonpath_does_not_uncover_children(launch, write, tmp_path):
    write(f"import os; os.environ['PYTHONPATH'] = {str(ROOT)!r}".encode(), "site/sitecustomize.py")
    write(b"import requests.adapters, cachedssl; print(cachedssl.is_installed())", "child.py")
    path = os.pathsep.join([str(tmp_path / "site"), str(ROOT)])
    assert launch(CHILD, flags=(), PYTHONPATH=path)[1] == "True\n"


def test_old_backports_beside_the_package_do_not_hide_the_standard_library(run, write, tmp_path):
    copy = tmp_path / "packages" / "cachedssl"
    shutil.copytree(ROOT / "cachedssl", copy, copy_function=shutil.copyfile)  # Wine lacks copy2.
    for name in ("typing", "enum", "__future__"):
        write(b"raise SystemExit('the backport')", f"packages/{name}.py")
    source = (
        f"import sys; sys.path.append({str(tmp_path / 'packages')!r}); "
        "from cachedssl._launcher.command import main; main()"
    )
    write(b"import typing, enum; print('ran')", "app.py")
    status, output, errors = run("-c", source, "--report", "app.py", PYTHONPATH="")
    assert (status, output, errors[:21]) == (0, "ran\n", "cachedssl: 0 CA loads")


def test_a_sitecustomize_may_move_the_prefix_as_on_nix(launch, write, tmp_path):
    write(b"import sys; sys.prefix += '-wrapped'", "site/sitecustomize.py")
    path = os.pathsep.join([str(tmp_path / "site"), str(ROOT)])
    assert launch(FETCH, "fetch()", PYTHONPATH=path)[2].startswith("cachedssl: 1 CA load, 2 saved")


def test_it_says_that_opentelemetry_would_hide_it(run, write):
    write(b"", "opentelemetry-instrument")
    agent = "-m", "cachedssl", sys.executable, "opentelemetry-instrument"
    assert "Put cachedssl after it" in run(*agent, "app")[2]
    assert run(*agent, "cachedssl", "app")[2] == ""


def test_verbose_speaks_for_a_program_that_makes_no_request(launch):
    assert launch("pass", flags=["--verbose"]) == (0, "", COVERING)


@needs_posix
def test_a_report_that_will_never_come_is_not_silence(launch, run):
    assert run("-m", "cachedssl", "--report", "sh", "-c", ":") == (0, "", COVERING)
    assert launch("import os; os.execvpe('sh', ['sh', '-c', ':'], os.environ)") == (0, "", COVERING)
    assert run("-m", "cachedssl", "sh", "-c", ":") == (0, "", "")


@needs_posix
@pytest.mark.skipif(IS_PYPY, reason="PyPy itself cannot run a module there")
def test_a_working_directory_that_was_deleted(run, tmp_path):
    (tmp_path / "gone").mkdir()
    script = 'cd gone && rmdir ../gone && exec "$0" -m cachedssl --report -c "print(1)"'
    status, output, errors = run("-c", script, sys.executable, program="sh")
    assert (status, output, errors[:21]) == (0, "1\n", "cachedssl: 0 CA loads")


def test_an_empty_pythonpath_stays_set_and_adds_no_folder(run, write):
    source = f"import sys; sys.path.append({str(ROOT)!r}); import runpy; "
    source += "runpy.run_module('cachedssl', run_name='__main__')"
    app = write(b"import os, sys; print('PYTHONPATH' in os.environ, sys.path)", "app/app.py")
    path = run(app, PYTHONPATH="")[1].partition(" ")[2]
    assert run("-c", source, app, PYTHONPATH="") == (0, f"True {path}", "")


def test_importing_the_main_module_runs_nothing(run):
    source = "import sys; before = sys.path[:]; __import__('cachedssl.__main__')\n"
    assert run("-c", source + "assert sys.path == before") == (0, "", "")


def test_a_start_imports_no_slow_module(run):
    source = """
import sys
before = set(sys.modules)
__import__("cachedssl._launcher.command")
__import__("cachedssl.auto")
print({"argparse", "re", "shutil", "subprocess", "typing"} & (set(sys.modules) - before))"""
    assert run("-c", source) == (0, "set()\n", "")
