"""Runs CPython for Windows under Wine: python -m tests.wine DIRECTORY [its arguments...]

The first run puts the interpreter, the test and benchmark dependencies and a Wine prefix there.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from . import loopback

ROOT = Path(__file__).parent.parent
PYTHON = "3.13"
EXTRA_PACKAGES = [
    "colorama",  # pip reads markers for this system, so it misses these two.
    "win_inet_pton",
    "cryptography==42.0.8",  # Later ones need a DLL that Wine 8 lacks.
]
DISABLED = [
    "mscoree",  # These two would be downloaded.
    "mshtml",
    "winedbg.exe",  # It shows a dialog after a crash.
    "mountmgr.sys",  # Each stat would ask this other process for the drive's serial number.
]
# Wine's server outlives its last program, and would keep the namespace and our pipe open.
THEN_STOP_WINE = 'wine "$@"; status=$?; wineserver --kill; wineserver --wait; exit $status'


def why_unavailable():
    for program in ("wine", "wineserver", "micromamba"):
        if not shutil.which(program):
            return f"{program} is not installed"
    if not loopback.is_available():
        return "network namespaces are not allowed"
    return None


def install_python(home):
    conda = ["micromamba", "create", "--quiet", "--yes", f"--root-prefix={home.parent / 'mamba'}"]
    source = ["--platform=win-64", "--override-channels", "--channel=conda-forge"]
    subprocess.run([*conda, *source, f"--prefix={home}", f"python={PYTHON}"], check=True)
    shutil.rmtree(home / "lib", ignore_errors=True)  # To Windows, it would hide Lib.
    (home / "DLLs" / "_wmi.pyd").unlink()  # With it, importing platform crashes Wine 8.
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--only-binary=:all:"]
    target = ["--platform=win_amd64", f"--python-version={PYTHON}"]
    target.append(f"--target={home / 'Lib' / 'site-packages'}")
    subprocess.run([*pip, *target, f"{ROOT}[test,bench]", *EXTRA_PACKAGES], check=True)
    shutil.rmtree(home / "Lib" / "site-packages" / "cachedssl")  # The clone's is the one to test.


def wine(directory, *command):
    env = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
    env.update(
        LANG="C.UTF-8",
        PYTHONPATH=f"Z:{ROOT}",
        PYTHONPYCACHEPREFIX=f"Z:{directory / 'bytecode'}",
        WINEDEBUG="-all",
        WINEDLLOVERRIDES=",".join(DISABLED) + "=",
        WINEPATH=f"Z:{directory / 'python' / 'Library' / 'bin'}",
        WINEPREFIX=str(directory / "prefix"),
    )
    # Under Wine, Python cannot start unless its output goes to a pipe.
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    command = loopback.isolated("sh", "-c", THEN_STOP_WINE, "wine", *command)
    with subprocess.Popen(command, env=env, **streams) as process:
        while output := process.stdout.read1():
            sys.stdout.buffer.write(output)
            sys.stdout.flush()
    return process.returncode


def main(directory, arguments):
    ready = directory / "ready"
    if not ready.exists():
        shutil.rmtree(directory / "python", ignore_errors=True)
        directory.mkdir(parents=True, exist_ok=True)
        install_python(directory / "python")
        if wine(directory, "winecfg", "-v", "win10"):
            raise SystemExit("Wine could not make its prefix")
        ready.touch()
    return wine(directory, directory / "python" / "python.exe", *arguments)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve(), sys.argv[2:]))
