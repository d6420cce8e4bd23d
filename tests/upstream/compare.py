"""Runs other projects' TLS tests with and without cachedssl, and compares their outcomes.

Source distributions are downloaded into the given directory. The tests run in a network
namespace that has loopback only, because some of them dial other addresses.
"""

import os
import subprocess
import sys
import tarfile
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from xml.etree import ElementTree

from .. import loopback

ROOT = Path(__file__).parents[2]
URLLIB3_FILES = ["https", "proxy_poolmanager", "socketlevel", "connection"]
URLLIB3_TESTS = [
    *(f"test/with_dummyserver/test_{name}.py" for name in URLLIB3_FILES),
    *("test/contrib/test_socks.py", "test/contrib/test_pyopenssl.py"),
]
HTTPX_TESTS = ["tests/test_config.py", "tests/test_api.py", "tests/client"]
# Each test that may end differently under install(), and why.
_WARNS_ONCE = "urllib3 warns as it makes a context, and that now happens only the first time."
EXPLAINED = {"test_ssl_version_is_deprecated": _WARNS_ONCE}


def download(project, directory):
    name = f"{project}-{version(project)}"
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", f"--dest={directory}"]
    subprocess.run([*pip, f"--no-binary={project}", name.replace("-", "==")], check=True)
    with tarfile.open(directory / f"{name}.tar.gz") as archive:
        archive.extractall(directory, filter="data")
    return directory / name


def outcomes(source, name, *arguments):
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
    command = loopback.isolated(sys.executable, *pytest, *arguments)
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


def agree(title, source, tests, *options):
    print(f"{title}:")
    unexplained = None
    for _ in range(3):  # Some of its tests depend on timing, so a difference has to repeat.
        plain = outcomes(source, "plain", *tests)
        ours = outcomes(source, "installed", "-p", "plugin", *options, *tests)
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
    has_saved = said and " 0 saved" not in said
    return not unexplained and has_saved and passed >= len(plain) / 2


def main():
    if not loopback.is_available():
        raise SystemExit("This needs unprivileged network namespaces, or root.")
    directory = Path(sys.argv[1]).resolve()
    results = [
        agree("urllib3", download("urllib3", directory), URLLIB3_TESTS),
        agree("httpx", download("httpx", directory), HTTPX_TESTS, "--other-clients"),
    ]
    if find_spec("test") and find_spec("test.test_httplib"):
        (directory / "pytest.ini").touch()  # Or this project's own settings would apply.
        tests = ["--pyargs", "test.test_httplib"]
        results.append(agree("http.client", directory, tests, "--other-clients"))
    else:
        print("http.client: skipped, since this Python was installed without its test package.")
    if not all(results):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
