"""python -m cachedssl. Plain `python` is the oracle."""

import os
import py_compile
import re
import sys
import venv
from pathlib import Path

import pytest

import cachedssl

from .support import FETCH, IS_PYPY, needs_posix, needs_symlinks

HERE = Path(__file__).parent
SHOW = """
import sys
print(sys.argv, sys.path[0], __name__, __spec__ and __spec__.name, __package__, __file__)
print(sorted(globals()), type(__loader__).__name__, sys.modules["__main__"].__dict__ is globals())
print({"ssl", "socket", "urllib3", "requests", "logging", "argparse"} & set(sys.modules))
"""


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
        (["--fast", "a.py"], 2, "no option --fast"),
        (["absent.py"], 2, "can't open file '.*absent.py'"),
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


@pytest.mark.parametrize(
    ("method", "saved"), [pytest.param("fork", 2, marks=needs_posix), ("spawn", 0)]
)
def test_multiprocessing(method, saved, launch):
    status, output, errors = launch(
        FETCH,
        f"""
        import cachedssl, multiprocessing
        def job():
            fetch()
            return cachedssl.report().loads_saved
        if __name__ == "__main__":
            with multiprocessing.get_context({method!r}).Pool(1) as pool:
                print(pool.apply(job))
        """,
    )
    assert (status, output) == (0, f"{saved}\n")
    assert errors.count("cachedssl: ") == 1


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
    assert run("-m", "cachedssl", "tool", PATH=path)[1] == "local\n"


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
    assert errors.startswith("Traceback")  # `yes` has died of SIGPIPE, and so says nothing.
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
def test_a_script_for_another_python_is_refused(head, run, write, tmp_path):
    venv.create(tmp_path / "other", symlinks=True)
    python = tmp_path / "other/bin/python"
    for name in ("bin/tool", "app.py"):
        os.chmod(write((head.format(python) + "print(1)").encode(), name), 0o755)
    for target in ("tool", "bin/tool"):
        status, output, errors = run("-m", "cachedssl", target, PATH=str(tmp_path / "bin"))
        assert (status, output, errors.count("\n")) == (2, "", 1)
        assert f"Use: {python} -m cachedssl " in errors
    write(b"#!/usr/bin/env python3\nprint(1)", "manage")
    for target in (["./app.py"], ["manage"], [sys.executable, "-u", "bin/tool"]):
        assert run("-m", "cachedssl", *target) == (0, "1\n", "")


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


@needs_posix
def test_forks_are_reported_by_a_parent_that_made_no_request(launch):
    status, _, errors = launch("""
        import os
        if os.fork() == 0:
            import requests
            requests.get(os.environ["URL"])
            os._exit(0)
        os.wait()
    """)
    assert status == 0
    assert "forked 1 time, and the children's work is not counted" in errors
