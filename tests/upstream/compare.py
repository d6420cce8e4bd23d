"""Runs urllib3's HTTPS and proxy tests with and without install(), and compares their outcomes.

Its source distribution is downloaded into the given directory. Its tests run in a network
namespace that has loopback only, because some of them dial other addresses.
"""

import os
import subprocess
import sys
import tarfile
from pathlib import Path
from xml.etree import ElementTree

import urllib3

ROOT = Path(__file__).parents[2]
FILES = ["https", "proxy_poolmanager", "socketlevel", "connection"]
CONTRIB = ["test/contrib/test_socks.py", "test/contrib/test_pyopenssl.py"]
TESTS = [*(f"test/with_dummyserver/test_{name}.py" for name in FILES), *CONTRIB]
# Each test that may end differently under install(), and why.
_WARNS_ONCE = "urllib3 warns as it makes a context, and that now happens only the first time."
EXPLAINED = {"test_ssl_version_is_deprecated": _WARNS_ONCE}

NAMESPACE = ["unshare", "--map-root-user", "--net", sys.executable, "-c"]
LOOPBACK_UP_THEN_RUN = """
import fcntl, os, socket, struct, sys
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
"""


def download(directory):
    name = f"urllib3-{urllib3.__version__}"
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--no-binary=urllib3"]
    subprocess.run([*pip, f"--dest={directory}", name.replace("-", "==")], check=True)
    with tarfile.open(directory / f"{name}.tar.gz") as archive:
        archive.extractall(directory, filter="data")
    return directory / name


def outcomes(source, name, *options):
    results = source / f"{name}.xml"
    env = {"PATH": os.environ["PATH"], "PYTHONPATH": str(ROOT / "tests" / "upstream")}
    pytest = [
        "-m",
        "pytest",
        "-q",
        "--tb=no",
        "-rN",
        "--disable-warnings",
        "--timeout=20",
        f"--junitxml={results}",
    ]
    command = [*NAMESPACE, LOOPBACK_UP_THEN_RUN, *pytest, *options, *TESTS]
    with open(source / f"{name}.log", "w") as log:
        subprocess.run(command, cwd=source, env=env, stdout=log, timeout=1500)
    return {
        f"{case.get('classname')}::{case.get('name')}": next(
            (child.tag for child in case if child.tag in ("failure", "error", "skipped")), "passed"
        )
        for case in ElementTree.parse(results).iter("testcase")
    }


def name_of(test):
    return test.partition("::")[2].partition("[")[0]


def main():
    if subprocess.run([*NAMESPACE, ""]).returncode:
        raise SystemExit("This needs unprivileged network namespaces, or root.")
    source = download(Path(sys.argv[1]).resolve())
    unexplained = None
    for _ in range(3):  # Some of its tests depend on timing, so a difference has to repeat.
        plain, ours = outcomes(source, "plain"), outcomes(source, "installed", "-p", "plugin")
        different = sorted(test for test in {*plain, *ours} if plain.get(test) != ours.get(test))
        found = {test for test in different if name_of(test) not in EXPLAINED}
        if not (unexplained := found if unexplained is None else unexplained & found):
            break
    for test in different:
        why = EXPLAINED.get(name_of(test), "UNEXPLAINED")
        print(f"{test}: {plain.get(test)}, and under install() {ours.get(test)}. {why}")
    said = (source / "installed.log").read_text().partition("cachedssl: ")[2].partition("\n")[0]
    print(f"Under install(): {said}")
    passed = list(plain.values()).count("passed")
    print(f"{len(plain)} tests, of which {passed} pass without us. {len(different)} differ.")
    if unexplained or " 0 saved" in said or not said or passed < len(plain) / 2:
        raise SystemExit(1)


if __name__ == "__main__":
    main()
