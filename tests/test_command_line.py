"""What the launcher says and would execute, for each kind of command. Nothing is executed here."""

import io
import os
import shlex
import sys

import pytest

from cachedssl._launcher import command

from .support import needs_posix

pytestmark = needs_posix
PYTHON = sys.executable


class Executed(Exception):
    pass


@pytest.fixture
def plan(monkeypatch, tmp_path):
    """plan(*words) is the command, whether its own process would cache, and what was said."""

    def become(words):
        raise Executed(words)

    def plan(*words):
        with monkeypatch.context() as patch:
            stream = io.StringIO()
            patch.setattr(os, "environ", dict(os.environ))
            patch.setattr(sys, "argv", ["cachedssl", *words])
            patch.setattr(sys, "__stderr__", stream)
            with pytest.raises(Executed) as raised:
                command.main()
            return raised.value.args[0], "CACHEDSSL_MAIN" in os.environ, stream.getvalue()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(command, "_become", become)
    monkeypatch.setattr(command, "_watcher", lambda: None)  # Coverage may be running the tests.
    return plan


@pytest.fixture
def tool(write):
    def tool(first_line):
        path = write(f"{first_line}\n".encode(), "my bin/tool")
        os.chmod(path, 0o755)
        return path

    return tool


@pytest.mark.parametrize(
    ("flags", "culprit"),
    [
        ("-u", None),
        ("-W ignore::SyntaxWarning", None),
        ("-Wignore::ImportWarning", None),
        ("-m Serve", None),
        ("-cI", None),
        ("-uE", "-E"),
        ("-X utf8 -I", "-I"),
        ("-Wall -S", "-S"),
    ],
)
def test_only_three_flags_keep_python_from_caching(flags, culprit, plan):
    words = [PYTHON, *flags.split(), "app.py", "-E"]
    executed, caches, said = plan(*words)
    assert (executed, caches) == (words, culprit is None)
    assert f"since it has {culprit}" in said if culprit else said == ""


@pytest.mark.parametrize(("flags", "kept"), [("-E", []), ("-EsO", ["-sO"]), ("-I", ["-s"])])
def test_the_advice_for_a_first_line_keeps_its_other_flags_and_shows_no_argument(
    flags, kept, plan, tool
):
    path = tool(f"#!{PYTHON} {flags}")
    executed, caches, said = plan("--other-clients", path, "--password", "sesame")
    assert (executed, caches) == ([path, "--password", "sesame"], False)
    advice = [PYTHON, "-m", "cachedssl", "--other-clients", PYTHON, *kept, path]
    assert said.endswith(f": {shlex.join(advice)}\n")
    assert "install cachedssl" not in said


def test_a_first_line_for_another_python_needs_cachedssl_there(plan, tool, monkeypatch):
    path = tool("#!/opt/other/bin/python3 -E")
    assert "To cover /opt/other/bin/python3 instead, install cachedssl" in plan(path)[2]
    monkeypatch.setenv("CACHEDSSL_DISABLE", "1")
    assert plan(path)[2] == "cachedssl: not caching, since CACHEDSSL_DISABLE is set\n"


def test_a_shell_script_runs_as_it_is_and_report_names_the_python(plan, tool):
    path = tool("#!/bin/sh")
    assert plan(path) == ([path], False, "")
    assert f"covering processes that run on {PYTHON}" in plan("--report", path)[2]


def test_the_advice_under_a_profiler_is_given_only_where_it_works(plan, tool, write, monkeypatch):
    monkeypatch.setattr(command, "_watcher", lambda: "cProfile")
    for name in ("app.py", "app.pyz", "folder/__main__.py"):
        write(b"", name)
    script = tool(f"#!{PYTHON}")
    for words, program in [
        (["app.py"], ["app.py"]),
        (["-m", "app"], ["-m", "app"]),
        ([PYTHON, "app.py"], ["app.py"]),
        ([script], [script]),
        (["app.pyz"], None),
        (["./folder"], None),
    ]:
        said = plan(*words, "sesame")[2]
        assert "cProfile is watching the launcher" in said
        assert "sesame" not in said
        if program is None:
            assert said.endswith("Put cachedssl first\n")
        else:
            advice = [PYTHON, "-m", "cachedssl", "-m", "cProfile", *program]
            assert said.endswith(f": {shlex.join(advice)}\n")
