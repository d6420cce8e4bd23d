"""Which processes are covered: `import cachedssl.auto`, forks and new Pythons."""

import os
import subprocess
import sys
import venv

import pytest

from .support import (
    AUTO,
    CHILD,
    FETCH,
    ROOT,
    SAVED,
    needs_posix,
)


@pytest.fixture
def _eager_imports(monkeypatch):
    """With lazy imports, Python never runs a module whose name is not used."""
    monkeypatch.delenv("PYTHON_LAZY_IMPORTS", raising=False)


@pytest.mark.usefixtures("_eager_imports")
def test_auto_imports_nothing_that_gevent_patches(run):
    source = """
import sys, cachedssl.auto
assert not {"ssl", "socket", "threading", "urllib3", "requests"} & (set(sys.modules) - before)
"""
    source = "import sys; before = set(sys.modules)" + source + FETCH + SAVED
    status, output, errors = run("-c", source + "; requests.get(os.environ['OTHER_URL'])")
    assert (status, output) == (1, "2\n")
    assert "CERTIFICATE_VERIFY_FAILED" in errors


@pytest.mark.usefixtures("_eager_imports")
def test_auto_after_requests_and_in_sitecustomize(run, write, tmp_path):
    assert run("-c", FETCH + "import cachedssl.auto\n" + SAVED)[1] == "2\n"
    assert run("-c", FETCH + SAVED)[1] == "0\n"
    write(b"import cachedssl.auto", "site/sitecustomize.py")
    path = os.pathsep.join([str(tmp_path / "site"), str(ROOT)])
    assert run("-c", FETCH + SAVED, PYTHONPATH=path)[1] == "2\n"


def test_the_launchers_options_win_over_auto(launch, write, tmp_path):
    write(b"import cachedssl.auto, requests", "site/sitecustomize.py")
    for path in (str(ROOT), os.pathsep.join([str(tmp_path / "site"), str(ROOT)])):
        source = "import cachedssl.auto", FETCH, "print(len(set(fetch())))"
        assert launch(*source, flags=["--share-connections"], PYTHONPATH=path) == (0, "1\n", "")


@pytest.mark.parametrize("method", ["spawn", pytest.param("forkserver", marks=needs_posix)])
def test_multiprocessing_gets_the_same_options(method, launch):
    status, output, _ = launch(
        FETCH,
        f"""
        import multiprocessing
        if __name__ == "__main__":
            with multiprocessing.get_context({method!r}).Pool(1) as pool:
                print(pool.apply(fetch))
        """,
        flags=["--share-connections"],
    )
    assert (status, output) == (0, "[1, 1, 1]\n")


def test_a_grandchild_is_covered_reports_and_still_refuses(launch, write):
    write(CHILD.replace("child", "grandchild").encode(), "child.py")
    write((FETCH + "fetch(); requests.get(os.environ['OTHER_URL'])").encode(), "grandchild.py")
    status, _, errors = launch(CHILD, flags=["--report"])
    assert status == 1
    assert "CERTIFICATE_VERIFY_FAILED" in errors
    assert errors.count("] cachedssl: 1 CA load, ") == errors.count("[process ") == 1


def test_children_is_accepted_by_the_launcher_and_needed_by_auto(run, write):
    write((FETCH + SAVED).encode(), "child.py")
    assert run("-m", "cachedssl", "--children", "-c", CHILD) == (0, "2\n", "")
    assert run("-c", f"{AUTO}; {CHILD}", CACHEDSSL_OPTIONS="--children") == (0, "2\n", "")
    assert run("-c", f"{AUTO}; {CHILD}") == (0, "0\n", "")


@needs_posix
@pytest.mark.parametrize("flags", [[], ["-E"]])
def test_a_wrapper_on_another_python_starts_a_covered_program(flags, run, write, tmp_path):
    """As poetry does from an environment of its own."""
    venv.create(tmp_path / "other", symlinks=True)
    write((FETCH + SAVED).encode(), "app.py")
    wrapper = "import os, sys; os.execv(sys.argv[1], sys.argv[1:])"
    command = str(tmp_path / "other/bin/python"), *flags, "-c", wrapper, sys.executable, "app.py"
    status, output, errors = run("-m", "cachedssl", *command)
    assert (status, output) == (0, "2\n")
    assert f"that it starts on {sys.executable}" in errors


@pytest.mark.parametrize("own", [None, "import sys; sys.mine = 1", "import absent", "1 / 0"])
def test_a_child_sees_its_own_path_and_sitecustomize(own, run, write, tmp_path):
    source = "import sys; print(sys.path, hasattr(sys, 'mine'), 'ssl' in sys.modules)"
    write(source.encode(), "child.py")
    if own:
        write(own.encode(), "site/sitecustomize.py")
    path = os.pathsep.join([str(tmp_path / "site"), str(ROOT)])
    plain = run("-c", CHILD, PYTHONPATH=path)
    assert ("True" in plain[1]) == ("mine" in str(own))
    status, output, errors = run("-m", "cachedssl", "-c", CHILD, PYTHONPATH=path)
    assert (status, output) == plain[:2]
    assert set(errors.splitlines()) == set(plain[2].splitlines())  # The launcher has them too.


@needs_posix
def test_a_child_on_another_interpreter_runs_unharmed(launch, write, tmp_path):
    venv.create(tmp_path / "other", symlinks=True)
    other = str(tmp_path / "other/bin/python")
    find = "import sysconfig; print(sysconfig.get_path('purelib'), end='')"
    write(b"print('its own')", subprocess.check_output([other, "-c", find], text=True) + "/mine.py")
    write(b"import mine", "site/sitecustomize.py")
    source = f"""
        import os, subprocess
        os.environ["PYTHONPATH"] += os.pathsep + {str(tmp_path / "site")!r}
        subprocess.check_call([{other!r}, "-c", "import sys; print('cachedssl' in sys.modules)"])
    """
    assert launch(source, flags=[]) == (0, "its own\nFalse\n", "")


@pytest.mark.parametrize("method", [pytest.param("fork", marks=needs_posix), "spawn"])
def test_multiprocessing(method, launch):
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
    assert (status, output) == (0, "2\n")
    assert errors.count("cachedssl: 0 CA loads") == 1
