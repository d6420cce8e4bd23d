"""What an operator has: a switch, options with no edit, evidence, a trace and warm_up()."""

import logging
import os
import re
import sys
import venv
from pathlib import Path

import pytest
import requests
import urllib3
from requests.adapters import HTTPAdapter

import cachedssl

from .clients import urlopen
from .support import (
    FETCH,
    der,
    in_child,
    mounted,
    needs_posix,
    outcome,
    pem,
    stock_fails_to_load,
    tls_1_2,
    trusts,
)

AUTO = "import importlib; importlib.import_module('cachedssl.auto')"
CHILD = "import subprocess, sys; sys.exit(subprocess.call([sys.executable, 'child.py']))"
SAVED = "import cachedssl; fetch(); print(cachedssl.report().loads_saved)"


@pytest.fixture
def _disabled(monkeypatch):
    monkeypatch.setenv("CACHEDSSL_DISABLE", "1")


@pytest.mark.parametrize(
    ("value", "is_on"),
    [
        *((value, True) for value in ("", "0", " 0\r", '"0"', "False", "no", "OFF")),
        *((value, False) for value in ("1", "true", "Yes", "on", "'1'", "please")),
    ],
)
def test_the_switch_is_read_as_people_expect(value, is_on, server, bundle, loads, monkeypatch):
    monkeypatch.setenv("CACHEDSSL_DISABLE", value)
    before = dict(vars(HTTPAdapter))
    with cachedssl.install(other_clients=True):
        assert all(trusts(requests, server.url, verify=bundle) for _ in range(2))
        assert cachedssl.is_installed() == is_on == (dict(vars(HTTPAdapter)) != before)
    assert len(loads) == (1 if is_on else 2)


@stock_fails_to_load
@pytest.mark.usefixtures("_disabled")
def test_a_disabled_adapter_is_a_plain_one(server, other_server, ca, bundle, write, loads):
    for _ in range(2):
        with cachedssl.Session(share_connections=True) as session:
            response = session.get(server.url, verify=bundle)
            assert type(response.raw._pool) is urllib3.HTTPSConnectionPool
    assert (loads, response.json()["connection"]) == ([bundle] * 2, 2)
    with cachedssl.Session() as session:
        assert not trusts(session, other_server.url, verify=bundle)
        assert not trusts(session, server.url, verify=write(der(ca)))  # Nothing is repaired.
    cachedssl.warm_up(bundle)
    assert cachedssl.cache_info().misses == 0


@pytest.mark.usefixtures("_disabled")
def test_no_option_is_dropped_while_it_is_off(server, other_server, serve, ca, bundle, identity):
    alice = cachedssl.ClientCert(*identity("alice"))
    with cachedssl.Session(extra_ca=pem(ca), configure=tls_1_2) as session:
        assert session.get(server.url).json()["version"] == "TLSv1.2"
        assert not trusts(session, other_server.url)
    with mounted(cachedssl.CachedSSLAdapter()) as session:
        for cert in (None, alice, None, alice):
            seen = session.get(server.url, verify=bundle, cert=cert).json()
            assert seen["client"] == (cert and "alice")
    with cachedssl.Session() as session:
        assert session.get(serve(None).url, cert=alice).ok
    cachedssl.install()
    with pytest.raises(requests.exceptions.SSLError, match="CACHEDSSL_DISABLE"):
        requests.get(server.url, verify=bundle, cert=alice)
    assert len(server.log) == 5


@pytest.mark.parametrize("way", ["launcher", "auto"])
def test_the_launcher_and_auto_hook_nothing_while_it_is_off(way, run):
    source = f"""import sys; {AUTO}
assert not [finder for finder in sys.meta_path if "cachedssl" in repr(finder)]
{FETCH}
from http.client import HTTPSConnection
from requests.adapters import HTTPAdapter
for function in (HTTPAdapter.cert_verify, HTTPSConnection.__init__):
    assert not hasattr(function, "__wrapped__")
{SAVED}"""
    launcher = ["-m", "cachedssl"] * (way == "launcher")
    env = {"CACHEDSSL_DISABLE": "1", "CACHEDSSL_OPTIONS": "--other-clients --report"}
    status, output, errors = run(*launcher, "-c", source, **env)
    assert (status, output) == (0, "0\n")
    assert "CACHEDSSL_DISABLE has turned it off" in errors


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
    launcher = "-m", "cachedssl", "--cache-size=140", "--children"
    output = run(*launcher, "-c", CHILD, CACHEDSSL_OPTIONS="--cache-size 5")[1]
    assert output == "1.0 140\n140\n"
    assert run("-m", "cachedssl", "child.py")[1].endswith(" 64\n64\n")
    for bad in (
        ["--cache-size"],
        ["--cache-size", "-1", "child.py"],
        ["--cache-size=", "child.py"],
    ):
        status, _, errors = run("-m", "cachedssl", *bad)
        assert (status, "--cache-size needs a whole number" in errors) == (2, True)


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
        *(pytest.param(each, marks=needs_posix) for each in WITH_OPTIONS),
        pytest.param("-BuX utf8 -Ec __import__('app') -u", marks=needs_posix),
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


@needs_posix
def test_another_python_is_refused(run, tmp_path):
    venv.create(tmp_path / "other", symlinks=True)
    status, output, errors = run(
        "-m", "cachedssl", "python", "-c", "print(1)", PATH=str(tmp_path / "other/bin")
    )
    assert (status, output) == (2, "")
    assert f"other/bin/python is not {sys.executable}" in errors


MANY = """
import os, urllib3
def connect(times):
    for _ in range(times):
        with urllib3.PoolManager(ca_certs=os.environ["REQUESTS_CA_BUNDLE"]) as manager:
            manager.request("GET", os.environ["URL"])
"""


def test_a_process_that_is_killed_has_said_what_it_saved(run, write):
    source = """
import logging, threading
connect(102)
level = logging.getLogger("cachedssl").level
print(os.getpid(), threading.active_count(), logging.root.handlers, level, flush=True)
os._exit(0)"""
    write((MANY + source).encode(), "child.py")
    _, output, errors = run("-m", "cachedssl", "--verbose", "--children", "-c", CHILD)
    process, rest = output.split(" ", 1)
    assert rest == "1 [] 0\n"
    assert [line.partition(" (")[0] for line in errors.splitlines()] == [
        f"[process {process}] cachedssl: caching, with --children --verbose",
        f"[process {process}] cachedssl: 1 CA load, 10 saved",
        f"[process {process}] cachedssl: 1 CA load, 100 saved",
    ]


@needs_posix
def test_a_forked_child_logs_for_itself(server, bundle, caplog):
    def logs_twice():
        caplog.clear()
        assert all(trusts(requests, server.url, verify=bundle) for _ in range(11))
        first, second = (record for record in caplog.records if record.name == "cachedssl")
        prefix = f"[process {os.getpid()}] cachedssl: "
        assert first.getMessage().startswith(f"{prefix}caching, with install(")
        assert "other_clients=True" in first.getMessage()
        assert second.getMessage().startswith(f"{prefix}0 CA loads, 10 saved")
        return first.levelno == second.levelno == logging.INFO

    caplog.set_level(logging.INFO, "cachedssl")
    cachedssl.install(other_clients=True)
    cachedssl.warm_up(bundle)
    assert in_child(logs_twice)


def test_a_report_says_what_it_cannot_see(launch):
    idle, busy = launch("pass")[2], launch(FETCH, "fetch()")[2]
    assert re.search("child processes.*--children.*--verbose", idle)
    assert "--children" not in busy
    assert all("--trace-loads" in text.splitlines()[-1] for text in (idle, busy))


TRACED = """import ssl, certifi
for _ in range(3):
    ssl.create_default_context(cafile=certifi.where())
ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_default_verify_paths()
"""


@pytest.mark.parametrize(("disable", "count"), [("0", 1), ("1", 4)])
def test_the_trace_finds_every_load_and_changes_nothing(disable, count, launch):
    status, _, errors = launch(
        TRACED,
        FETCH,
        "fetch(); requests.get(os.environ['OTHER_URL'])",
        flags=["--trace-loads"],
        CACHEDSSL_DISABLE=disable,
    )
    assert (status, "CERTIFICATE_VERIFY_FAILED" in errors) == (1, True)
    table = errors.rpartition("cachedssl: ")[2]
    rows = re.findall(r"(?m)^ +(\d+) +([\d,.]+)  (.*)$", table)
    places = {os.path.basename(place): int(n) for n, _, place in rows}
    assert (places["program.py:3 (ssl)"], places["program.py:4 (ssl)"]) == (3, 1)
    in_requests = [n for place, n in places.items() if place.endswith(" (requests > urllib3)")]
    assert sum(in_requests) == count
    assert all(place.startswith("program.py:") for place in places)
    assert table.startswith(f"{sum(places.values())} CA loads traced")
    times = [float(milliseconds.replace(",", "")) for _, milliseconds, _ in rows]
    assert times == sorted(times, reverse=True)


@needs_posix
def test_a_worker_that_is_killed_has_named_its_loads(launch):
    _, output, errors = launch(
        """import os, signal, ssl
if os.fork() == 0:
    for _ in range(12):
        ssl.create_default_context()
    print(os.getpid(), flush=True)
    os.kill(os.getpid(), signal.SIGKILL)
os.wait()""",
        flags=["--trace-loads"],
    )
    lines = re.sub(r"at .*program", "at program", errors).splitlines()
    assert lines[:3] == [
        f"[process {output.strip()}] cachedssl: 2 CA loads at program.py:4 (ssl)",
        f"[process {output.strip()}] cachedssl: 10 CA loads at program.py:4 (ssl)",
        "cachedssl: 0 CA loads traced in this process",
    ]


def test_a_load_with_no_line_of_the_program_names_the_librarys(launch):
    source = MANY + (
        "from concurrent.futures import ThreadPoolExecutor\n"
        "manager = urllib3.PoolManager(ca_certs=os.environ['REQUESTS_CA_BUNDLE'])\n"
        "ThreadPoolExecutor().submit(manager.request, 'GET', os.environ['URL']).result()"
    )
    assert re.search(
        r"urllib3.connectionpool\.py:\d+\n", launch(source, flags=["--trace-loads"])[2]
    )


EVERY_DIAGNOSTIC = ["--verbose", "--trace-loads", "--report"]


@pytest.mark.parametrize(
    "damage",
    [
        "sys.stderr = io.BytesIO()",
        "sys.stderr = None",
        "sys.stderr = types.SimpleNamespace(write=lambda text: 1 / 0, flush=int)",
        "logging.getLogger('cachedssl').addFilter(lambda record: 1 / 0)",
    ],
)
def test_no_diagnostic_raises_into_a_request(damage, launch, ca, write):
    status, output, errors = launch(
        FETCH,
        f"import io, logging, sys, types; {damage}",
        "print(fetch())",
        flags=EVERY_DIAGNOSTIC,
        REQUESTS_CA_BUNDLE=write(der(ca)),  # Its repair is logged.
    )
    assert (status, output) == (0, "[1, 2, 3]\n")
    assert re.search("(?s)cachedssl: caching, with.*cachedssl: 1 CA load, 2 saved", errors)


def test_no_diagnostic_is_written_under_a_lock_or_through_the_programs_stream(launch):
    result = launch(
        FETCH,
        """
        import cachedssl, logging, sys
        from unittest import mock
        from cachedssl._locking import is_holding_a_lock
        held, theirs = [], mock.Mock()
        sys.__stderr__ = mock.Mock(write=lambda text: held.append(is_holding_a_lock()))
        logging.getLogger("cachedssl").addFilter(lambda record: held.append(is_holding_a_lock()))
        logging.getLogger("cachedssl").setLevel(logging.DEBUG)
        with mock.patch("sys.stderr", theirs):
            for _ in range(2):  # A load inside another is logged under that one's claim.
                inner = lambda context: cachedssl.get_context(cache=cachedssl.ContextCache())
                cachedssl.get_context(configure=inner)
        print(len(held) > 4, any(held), theirs.mock_calls)
        """,
        flags=EVERY_DIAGNOSTIC,
    )
    assert result[:2] == (0, "True False []\n")


def test_nothing_says_that_it_caches_while_it_is_off(launch):
    source = """
        import cachedssl, os
        for _ in range(12):
            cachedssl.Session(extra_ca=os.environ["SSL_CERT_FILE"]).get(os.environ["URL"])
    """
    assert "caching" in launch(source, flags=["--verbose"])[2]
    assert launch(source, flags=["--verbose"], CACHEDSSL_DISABLE="1") == (0, "", "")


def test_the_variable_does_not_reach_a_program_that_only_calls_install(run):
    source = f"import cachedssl; cachedssl.install()\n{FETCH}\nprint(fetch())"
    options = {"CACHEDSSL_OPTIONS": "--share-connections"}
    assert run("-c", source, **options)[1] == "[1, 2, 3]\n"
    assert run("-c", f"{AUTO}\n{source}", **options)[1] == "[4, 4, 4]\n"


def test_a_single_path_object_as_cert_needs_cachedssl(
    server, bundle, client_ca, write, monkeypatch
):
    def client(session):
        with session:
            return session.get(server.url, verify=bundle, cert=path).json()["client"]

    path = Path(write(client_ca.issue_cert("alice").private_key_and_cert_chain_pem.bytes()))
    assert client(cachedssl.Session()) == "alice"
    monkeypatch.setenv("CACHEDSSL_DISABLE", "1")
    assert (
        outcome(client, cachedssl.Session()) == outcome(client, requests.Session()) == "TypeError"
    )


def test_only_the_trace_patches_the_ssl_module(launch):
    source = FETCH + "import ssl; fetch(); print('load_verify_locations' in vars(ssl.SSLContext))"
    assert launch(source, flags=["--other-clients", "--verbose"])[1] == "False\n"
    assert launch(source, flags=["--trace-loads"])[1] == "True\n"


@needs_posix
def test_warm_up_loads_in_the_cache_in_force(server, other_server, bundle, loads, monkeypatch):
    def job():
        assert urlopen(server.url)["client"] is None
        assert trusts(requests, server.url)
        assert not trusts(requests, other_server.url)
        return len(loads) == count

    for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):
        monkeypatch.setenv(name, bundle)
    cache = cachedssl.ContextCache()
    cachedssl.install(cache=cache, other_clients=True)
    cachedssl.warm_up()
    count = len(loads)
    assert (cache.cache_info().currsize, cachedssl.cache_info().currsize) == (count, 0)
    assert next(server.numbers) == 1  # It has had no connection.
    assert in_child(job)


def test_warm_up_without_install(session, server, bundle, write, loads):
    cachedssl.warm_up(bundle)
    assert (trusts(session, server.url, verify=bundle), loads) == (True, [bundle])
    with pytest.raises(OSError, match=r"invalid path: missing\.pem"):
        cachedssl.warm_up("missing.pem")
    with pytest.raises(requests.exceptions.SSLError, match="it is empty"):
        cachedssl.warm_up(write(b""))
