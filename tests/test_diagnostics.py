"""--verbose, --report and --trace-loads give evidence, and never harm a request."""

import logging
import os
import re

import pytest
import requests

import cachedssl

from .support import (
    CHILD,
    FETCH,
    der,
    in_child,
    needs_posix,
    trusts,
)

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
    _, output, errors = run("-m", "cachedssl", "--verbose", "-c", CHILD)
    process, rest = output.split(" ", 1)
    assert rest == "1 [] 0\n"
    assert [line.partition(" (")[0] for line in errors.splitlines()[1:]] == [
        f"[process {process}] cachedssl: caching, with --verbose",
        f"[process {process}] cachedssl: 1 CA load, 10 saved",
        f"[process {process}] cachedssl: 1 CA load, 100 saved",
    ]


def test_the_log_says_what_is_cached_without_install(server, bundle, caplog):
    caplog.set_level(logging.INFO, "cachedssl")
    with cachedssl.Session() as session:
        assert trusts(session, server.url, verify=bundle)
    assert "caching for cachedssl's own adapters and contexts only" in caplog.text


@needs_posix
def test_a_forked_child_logs_for_itself(server, bundle, caplog):
    def logs_twice():
        caplog.clear()
        assert all(trusts(requests, server.url, verify=bundle) for _ in range(11))
        first, second = (record for record in caplog.records if "[process" in record.getMessage())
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


def test_only_the_trace_patches_the_ssl_module(launch):
    source = FETCH + "import ssl; fetch(); print('load_verify_locations' in vars(ssl.SSLContext))"
    assert launch(source, flags=["--other-clients", "--verbose"])[1] == "False\n"
    assert launch(source, flags=["--trace-loads"])[1] == "True\n"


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
