"""What the launcher says and would execute, for each kind of command. Nothing is executed here."""

import io
import os
import shlex
import sys
import sysconfig
from typing import List, NamedTuple

import pytest

from cachedssl._launcher import command

from .support import needs_posix

pytestmark = needs_posix
PYTHON = sys.executable


class Executed(Exception):
    pass


class Plan(NamedTuple):
    executed: List[str]
    caches: bool  # In the command's own process.
    said: str


@pytest.fixture
def plan(monkeypatch, tmp_path):
    """plan(*words) runs the launcher up to the point where it would execute the command."""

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
            return Plan(
                executed=raised.value.args[0],
                caches="CACHEDSSL_MAIN" in os.environ,
                said=stream.getvalue(),
            )

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(command, "_become", become)
    # Coverage may be running the tests, and the launcher would say so.
    monkeypatch.setattr(command, "_watching_tool", lambda: None)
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
    assert executed == words
    if culprit is None:
        assert caches
        assert said == ""
    else:
        assert not caches
        assert f"since it has {culprit}" in said


@pytest.mark.parametrize(("flags", "kept"), [("-E", []), ("-EsO", ["-sO"]), ("-I", ["-s"])])
def test_the_advice_for_a_first_line_keeps_its_other_flags_and_shows_no_argument(
    flags, kept, plan, tool
):
    path = tool(f"#!{PYTHON} {flags}")
    executed, caches, said = plan("--other-clients", path, "--password", "sesame")
    assert executed == [path, "--password", "sesame"]
    assert not caches
    advice = [PYTHON, "-m", "cachedssl", "--other-clients", PYTHON, *kept, path]
    assert said.endswith(f": {shlex.join(advice)}\n")
    assert "install cachedssl" not in said


def test_a_first_line_for_another_python_needs_cachedssl_there(plan, tool, monkeypatch):
    path = tool("#!/opt/other/bin/python3 -E")
    assert "To cover /opt/other/bin/python3 instead, install cachedssl" in plan(path).said
    monkeypatch.setenv("CACHEDSSL_DISABLE", "1")
    assert plan(path).said == "cachedssl: not caching, since CACHEDSSL_DISABLE is set\n"


@pytest.mark.parametrize("end_of_line", [b"\n", b"\r\n", b"\n\r\n"])
@pytest.mark.parametrize(("flags", "caches"), [("", True), (" -E", False)])
def test_the_archive_in_a_command_for_windows_is_not_read_as_text(
    flags, caches, end_of_line, plan, write, monkeypatch
):
    """There, pip writes a small program, then the #! line, and then a zip archive."""

    def fsdecode_on_windows(name):
        name = os.fspath(name)
        return name.decode("utf-8", "surrogatepass") if isinstance(name, bytes) else name

    first_line = f"#!{PYTHON}{flags}".encode() + end_of_line
    path = write(b"MZ\x90\0" + first_line + b"PK\x03\x04\xff\xfe", "tool.exe")
    os.chmod(path, 0o755)
    monkeypatch.setattr(os, "fsdecode", fsdecode_on_windows)
    planned = plan(path)
    assert planned.executed == [path]
    assert planned.caches == caches


def test_a_python_with_a_space_in_its_path_is_named_whole(plan, tool):
    path = tool("#!/bin/sh\n'''exec' \"/opt/my apps/python3\" -E \"$0\"")
    assert "To cover /opt/my apps/python3 instead" in plan(path).said


def test_a_command_on_path_is_found(plan, tool, monkeypatch):
    path = tool(f"#!{PYTHON}")
    monkeypatch.setenv("PATH", os.path.dirname(path))
    assert plan("tool", "-x") == Plan(executed=[path, "-x"], caches=True, said="")
    assert plan("--", "unknown").executed == [PYTHON, "unknown"]


def test_a_shim_gives_way_to_this_pythons_command(plan, tool, write, monkeypatch):
    """pyenv puts a shell script on PATH for each command."""
    shim = tool("#!/bin/sh")
    monkeypatch.setenv("PATH", os.path.dirname(shim))
    installed = write(f"#!{PYTHON}\n".encode(), "scripts/tool")
    monkeypatch.setattr(sysconfig, "get_path", lambda name: os.path.dirname(installed))
    assert plan("tool") == Plan(executed=[shim], caches=False, said="")
    os.chmod(installed, 0o755)
    assert plan("tool") == Plan(executed=[installed], caches=True, said="")


def test_a_shell_script_runs_as_it_is_and_report_names_the_python(plan, tool):
    path = tool("#!/bin/sh")
    assert plan(path) == Plan(executed=[path], caches=False, said="")
    assert f"covering processes that run on {PYTHON}" in plan("--report", path).said


def test_the_advice_under_a_profiler_is_given_only_where_it_works(plan, tool, write, monkeypatch):
    monkeypatch.setattr(command, "_watching_tool", lambda: "cProfile")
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
        said = plan(*words, "sesame").said
        assert "cProfile is watching the launcher" in said
        assert "sesame" not in said
        if program is None:
            assert said.endswith("Put cachedssl first\n")
        else:
            advice = [PYTHON, "-m", "cachedssl", "-m", "cProfile", *program]
            assert said.endswith(f": {shlex.join(advice)}\n")
