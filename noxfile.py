"""`nox` runs everything that CI runs. `nox --list` names the parts."""

import os
import random
import shutil
import tempfile
from pathlib import Path

import nox

# A session fails without the interpreter, program or packages that it needs, unless named here.
SKIPPED = os.environ.get("CI_SKIP", "").split()

nox.needs_version = ">=2025.2.9"
nox.options.error_on_missing_interpreters = True
# uv installs far faster than pip. virtualenv has dropped Python 3.8 and 3.9.
nox.options.default_venv_backend = "uv|venv"
# For a session that runs pip itself, or needs the interpreter's own packages, which uv ignores.
WITH_PIP = "venv"

# uv compiles nothing as it installs, so each process would compile all that it imports.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

# Python, requests, urllib3. An empty pin means the newest release.
MATRIX = [
    ("pypy3.9", "", ""),
    ("3.15", "", ""),
    ("3.12", "2.32.3", "2.2.3"),
    ("3.8", "2.22.0", "1.25.8"),
    ("3.9", "2.25.1", "1.26.5"),
    ("3.14t", "", ""),
    ("3.10", "2.28.2", "1.26.20"),
    ("3.11", "2.31.0", "2.0.7"),
    ("3.13", "", ""),
]
# Coverage makes a run about half as long again. So of the matrix, it measures one cell with old
# releases and one with the newest. The others would add little.
MEASURED = ["3.9", "3.15"]
# The tests run in random order. Set ORDER_SEED to repeat one.
ORDER_SEED = os.environ.get("ORDER_SEED") or random.randrange(1_000_000)
PYTEST = [
    "-m",
    "pytest",
    "-q",
    "-p",
    "no:cacheprovider",
    "--numprocesses=0",  # CI runs four sessions at once.
    f"--random-order-seed={ORDER_SEED}",
    "--random-order-bucket=global",
]
COVERAGE = ["-m", "coverage", "run"]
STATE_MACHINE_EXAMPLES = 120


def skip_if_asked(session, name):
    if name in SKIPPED:
        session.skip(f"CI_SKIP names {name}")


def pinned(group):
    """The checkers of one of pyproject.toml's dependency groups."""
    return nox.project.dependency_groups(nox.project.load_toml("pyproject.toml"), group)


def cell(python, requests, urllib3):
    pins = [
        f"{name}=={version}" if version else name
        for name, version in (("requests", requests), ("urllib3", urllib3))
    ]
    is_pypy = python.startswith("pypy")

    def run_tests(session):
        skip_if_asked(session, python)
        session.install(".[test]", "coverage[toml]>=7.6", *pins)
        # A C extension that does not declare itself safe would turn the GIL back on.
        env = {"PYTHON_GIL": "0"} if python.endswith("t") else {}
        measure = COVERAGE if python in MEASURED else []
        session.run("python", *measure, *PYTEST, *session.posargs, env=env)
        if requests == "2.32.3" and not session.posargs:  # Only this cell has a global context.
            session.run("python", *COVERAGE, *PYTEST, "tests/test_global_context.py")
        if python == "3.15":
            session.run("python", *PYTEST, "-p", "tests.lazy", *session.posargs)

    name = f"{'' if is_pypy else 'py'}{python}-requests-{requests or 'newest'}"
    # conda-forge's PyPy brings cryptography, which has no wheel for it.
    venv = {"venv_backend": WITH_PIP, "venv_params": ["--system-site-packages"]} if is_pypy else {}
    nox.session(run_tests, name=name, python=find(python), tags=["matrix"], **venv)


def find(python):
    """Look where .ci/run and pyenv put interpreters. Otherwise nox searches PATH."""
    if python in SKIPPED:
        return False  # The session needs no interpreter to say that it is skipped.
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    places = [*Path(".nox/pythons").glob(python), *pyenv.glob(f"versions/{python}.*")]
    found = (shutil.which(place.resolve() / "bin" / "python") for place in places)
    return str(next(filter(None, found), python))


@nox.session
def lint(session):
    session.install(".[pkcs12]", *pinned("lint"))
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")
    session.run("lint-imports", "--no-cache")


@nox.session(python=False)
def workflow(session):
    """The GitHub Actions workflow, as actionlint sees it."""
    skip_if_asked(session, "actionlint")
    if not shutil.which("actionlint"):
        session.error("actionlint is not installed. To go without, set CI_SKIP=actionlint.")
    session.run("actionlint", ".github/workflows/ci.yml")


@nox.session
def tests(session):
    """The README's tests, on the Python that runs nox."""
    session.install(".[test]")
    session.run("python", *PYTEST, "--numprocesses=4", *session.posargs)


# CI starts the sessions below in this order. With the longest first, no core idles at the end.
@nox.session(venv_backend=WITH_PIP)
def wine(session):
    """The README's two commands, on CPython 3.13 for Windows."""
    skip_if_asked(session, "wine")
    check = "from tests.wine import why_unavailable; print(why_unavailable() or '')"
    reason = session.run("python", "-c", check, silent=True)
    if reason and reason.strip():
        session.error(f"{reason.strip()}. To go without, set CI_SKIP=wine.")
    python = ["python", "-m", "tests.wine", session.create_tmp()]
    session.run(*python, "-m", "benchmarks", "--rounds=1")
    session.run(*python, *PYTEST, "--numprocesses=2", *session.posargs)


@nox.session(python=find("3.11"))
def integration(session):
    skip_if_asked(session, "3.11")
    if "redis" not in SKIPPED and not shutil.which("redis-server"):
        session.error("redis-server is not installed. To go without, set CI_SKIP=redis.")
    session.install(".[test,integration,bench]", "coverage[toml]", *pinned("mypy"))
    session.run("python", *COVERAGE, *PYTEST, "tests/integration", *session.posargs)


for row in MATRIX:
    cell(*row)


@nox.session(
    python=False if "debian" in SKIPPED else "/usr/bin/python3",
    venv_backend=WITH_PIP,
    venv_params=["--system-site-packages"],
)
def debian(session):
    """The README's tests, on Debian's python3-requests and python3-urllib3, which are patched."""
    skip_if_asked(session, "debian")
    session.install(".[test]")
    for name in ("requests", "urllib3"):  # pip brings its own if Debian's is missing or too old.
        where = f"import {name}; print({name}.__file__)"
        path = session.run("python", "-c", where, silent=True, stderr=None)
        if path and not path.startswith("/usr/lib/python3/dist-packages/"):
            session.error(f"{path.strip()} is not Debian's. To go without, set CI_SKIP=debian")
    session.run("python", *PYTEST, *session.posargs)


@nox.session(python=find("3.13"))
def standalone(session):
    """The README's tests, on a stand-in for the ssl module of the Pythons that uv installs."""
    skip_if_asked(session, "3.13")
    session.install(".[test]", "coverage[toml]")
    session.run("python", "-m", "tests.standalone")
    is_in_force = "import ssl; assert hasattr(ssl.SSLContext, '_FALLBACK_CERT_FILE'), ssl.__file__"
    session.run("python", "-c", is_in_force)
    session.run("python", *PYTEST, *session.posargs)
    if not session.posargs:  # Only this session has fallbacks for the system store.
        files = ["tests/test_platforms.py", "tests/test_system_store.py"]
        session.run("python", *COVERAGE, *PYTEST, *files)


def run_state_machine(session, *pins):
    session.install(".[test]", *pins)
    env = {
        "STATE_MACHINE_EXAMPLES": str(STATE_MACHINE_EXAMPLES),
        "STATE_MACHINE_SEED": os.environ.get("STATE_MACHINE_SEED") or "1",
    }
    session.log(f"STATE_MACHINE_SEED={env['STATE_MACHINE_SEED']}")
    checks = ["tests/test_state_machine.py", "--timeout=3600"]  # The whole run can be one test.
    session.run("python", *PYTEST, *checks, *session.posargs, env=env)


@nox.session(python=find("3.8"))
def state_machine_oldest(session):
    """The long run of the state machine, on the oldest requests and urllib3."""
    skip_if_asked(session, "3.8")
    run_state_machine(session, "requests==2.22.0", "urllib3==1.25.8")


@nox.session
def state_machine_newest(session):
    """The long run of the state machine, on the newest requests and urllib3."""
    run_state_machine(session)


@nox.session(venv_backend=WITH_PIP)
def upstream(session):
    """The TLS tests of urllib3, httpx and http.client, with and without us, on loopback alone."""
    # Its fixtures make a certificate with an empty list of names, which new cryptography refuses.
    needs = ["cryptography<49", "h2", "httpx", "hypercorn", "pyopenssl", "pysocks", "quart-trio"]
    needs += ["brotli", "chardet", "socksio", "uvicorn", "zstandard"]  # For httpx's.
    session.install(".", *needs, "pytest", "pytest-timeout", "trustme", *session.posargs)
    session.run("python", "-m", "tests.upstream.compare", session.create_tmp())


@nox.session(venv_backend=WITH_PIP)
def package(session):
    """The wheel that is built from the sdist, installed and run outside the checkout."""
    modules = [
        ".".join(path.with_suffix("").parts).replace(".__init__", "")
        for path in Path("cachedssl").rglob("*.py")
        if path.stem not in ("__main__", "sitecustomize")  # The commands below run these two.
    ]
    session.install("build")
    with tempfile.TemporaryDirectory() as directory:
        session.run("python", "-m", "build", f"--outdir={directory}", silent=True)
        (wheel,) = Path(directory).glob("*.whl")
        session.install(f"{wheel}[bench]")
        shutil.copytree("benchmarks", Path(directory, "benchmarks"))
        with session.chdir(directory):
            alone = {"env": {"PYTHONPATH": None}, "silent": True}
            where = "import cachedssl; print(cachedssl.__file__)"
            assert "site-packages" in session.run("python", "-c", where, **alone)
            session.run("python", "-c", f"import {', '.join(modules)}", **alone)
            demo = ["-m", "benchmarks.demo"]
            child = f"import subprocess, sys; subprocess.check_call([sys.executable, *{demo}])"
            for command in (
                ["python", "-m", "cachedssl", "--report", *demo],
                ["cachedssl", "--report", "-c", child],
            ):
                assert "1 CA load, 199 saved" in session.run(*command, **alone)


@nox.session
def types(session):
    """The manual's examples, as a user's type checker sees them."""
    session.install(".", "aiohttp", "boto3", "httpx", *pinned("types"))
    examples = Path(session.create_tmp()).resolve() / "examples"
    session.run("python", "-m", "tests.manual", str(examples))
    session.chdir(examples)
    untyped = "--disable-error-code=import-untyped"  # As boto3 is.
    session.run("mypy", "--config-file=", "--check-untyped-defs", untyped, ".")
    (examples / "pyrightconfig.json").write_text("{}")
    session.run("pyright")


@nox.session(python=find("openssl3.3"))
def threaded_start(session):
    """On OpenSSL 3.3.4, a directory look-up that threads share crashes one process in eight."""
    skip_if_asked(session, "openssl3.3")
    session.install(".[test]")
    session.run("python", "-c", "import ssl; assert '3.3.4' in ssl.OPENSSL_VERSION")
    checks = ["tests/test_directories.py", "-k", "start_together"]
    session.run("python", *PYTEST, *checks, env={"THREADED_STARTS": "30"})


@nox.session
def oldest_httpx(session):
    session.install(".[test]", "httpx==0.28.0", "httpx2==2.15.1")
    checks = ["tests/integration/test_httpx.py", "-k", "one_load or each_way or identities"]
    session.run("python", *PYTEST, *checks, *session.posargs)
    session.install("httpx==0.27.2")  # It is not cached for, but must not drop a ClientCert.
    session.run("python", *PYTEST, "tests/integration/test_httpx.py", "-k", "never_ignored")


@nox.session(python=find("3.8"))
def oldest_cryptography(session):
    skip_if_asked(session, "3.8")
    session.install(".[test]", "cryptography==3.1")
    files = ["tests/test_client_certs.py", "tests/test_identity_forms.py"]
    session.run("python", *PYTEST, *files, *session.posargs)


@nox.session(python=find("3.9"))
def pyopenssl(session):
    """requests 2.22 injects pyOpenSSL by itself, and its urllib3 needs an old cryptography."""
    skip_if_asked(session, "3.9")
    pins = ["requests==2.22.0", "urllib3==1.25.8", "pyopenssl==22.0.0", "cryptography==36.0.2"]
    session.install(".[test]", *pins)
    session.run("python", *PYTEST, "tests/integration/test_tls_stacks.py", "-k", "pyopenssl")


@nox.session
def coverage(session):
    """Branch coverage over the sessions that ran before it. It fails under pyproject's floor."""
    session.install("coverage[toml]")
    session.run("coverage", "combine", "--quiet")
    session.run("coverage", "report")
