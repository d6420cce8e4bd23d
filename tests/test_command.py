"""python -m cachedssl. Plain `python` is the oracle."""

import os
import py_compile
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import cachedssl

from .support import IS_PYPY

ROOT = Path(cachedssl.__file__).parent.parent
SHOW = """
import sys
print(sys.argv, sys.path[0], __name__, __spec__ and __spec__.name, __package__, __file__)
print(sorted(globals()), type(__loader__).__name__, sys.modules["__main__"].__dict__ is globals())
print({"ssl", "socket", "urllib3", "requests", "logging", "argparse"} & set(sys.modules))
"""
FETCH = """
import os, requests
def fetch():
    return [requests.get(os.environ["URL"]).json()["connection"] for _ in range(3)]
"""


@pytest.fixture
def run(tmp_path, server, other_server, bundle):
    def run(*arguments):
        env = {"PYTHONPATH": str(ROOT), "REQUESTS_CA_BUNDLE": bundle}
        env.update(URL=server.url, OTHER_URL=other_server.url)
        result = subprocess.run(
            [sys.executable, *arguments],
            cwd=tmp_path,
            env={**os.environ, **env},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=100,
        )
        return result.returncode, result.stdout, result.stderr

    return run


@pytest.fixture
def launch(run, write):
    def launch(*pieces, flags=("--report",)):
        write("\n".join(map(textwrap.dedent, pieces)).encode(), "program.py")
        return run("-m", "cachedssl", *flags, "program.py")

    return launch


@pytest.mark.parametrize(
    "target", ["app/tool.py", "link.py", "app", "tool.pyc", "-m app.tool", "-mapp", "-- link.py"]
)
def test_the_program_sees_what_python_gives_it(target, run, write, tmp_path):
    for name in ("tool", "__main__"):
        path = write(SHOW.encode(), f"app/{name}.py")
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
    is_killed = "SIGTERM" in source or (
        IS_PYPY and "SIGINT" in source
    )  # Then nothing runs at exit.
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
        with cachedssl.install(cache=cachedssl.ContextCache()):
            assert fetch() == [1, 2, 3] and cachedssl.cache_info().misses == 0
        assert fetch() == [4, 4, 4]
        cachedssl.uninstall()
        assert fetch() == [5, 6, 7] and not cachedssl.is_installed()
        """,
        flags=["--share-connections"],
    )
    assert result == (0, "", "")


@pytest.mark.parametrize(("method", "saved"), [("fork", 2), ("spawn", 0)])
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
