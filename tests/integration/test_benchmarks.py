"""The benchmark counts what it says it counts. Nothing here is timed."""

import json
import os
import re
import ssl
import subprocess
import sys
import types
from pathlib import Path

import pytest

from benchmarks.lab import ROOT, clear_environment, lab, system_stores
from benchmarks.runner import measure
from benchmarks.workloads import CACHED, OTHER_CLIENTS, PLAIN, SERIES, SHARED, STOCK, WORKLOADS

from ..support import needs_openssl, openssl, run_python

pytestmark = pytest.mark.usefixtures("unmeasured_children")


def benchmark(tmp_path, *arguments):
    path = tmp_path / "results.json"
    command = [sys.executable, "-m", "benchmarks", "--threads=3", f"--json={path}", *arguments]
    result = subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True)
    assert result.stderr == ""  # It is no terminal, so it gets no progress bar.
    return {**json.loads(path.read_text()), "output": result.stdout}


def test_loads_and_handshakes(tmp_path):
    results = benchmark(tmp_path, "default-bundle", "mtls", "proxy", "--rounds=1", "--seconds=0.05")
    for workload in results["workloads"]:
        stock, cached, shared, *_ = workload["rows"]
        assert stock["loads"] == stock["handshakes"] == stock["requests"]
        assert (cached["loads"], cached["handshakes"]) == (1, cached["requests"])
        assert (shared["handshakes"] <= 3) == (workload["name"] != "proxy")
    assert results["workloads"][2]["rows"][3]["handshakes"] <= 3  # With shared tunnels.
    summary = results["output"].splitlines()[-4:]
    assert [line.partition(":")[0] for line in summary] == [
        "",
        STOCK.label,
        CACHED.label,
        SHARED.label,
    ]


def test_warm_clients_connect_once_in_each_process(tmp_path):
    results = benchmark(tmp_path, "warm", "--processes=2", "--rounds=3", "--seconds=0.02")
    rows = results["workloads"][0]["rows"]
    assert [(row["loads"], row["handshakes"]) for row in rows] == [(1, 1)] * 4
    assert [len(row["rounds"]["cpu_ms"]) for row in rows] == [6] * 4


def test_paced_clients_make_one_request_in_each_round_on_one_connection(tmp_path):
    workloads = benchmark(tmp_path, "paced", "--rounds=1")["workloads"]
    counts = [(row["requests"], row["handshakes"]) for each in workloads for row in each["rows"]]
    assert counts == [(2, 1)] * 9


def test_a_full_cache_still_saves_loads(tmp_path):
    (workload,) = benchmark(tmp_path, "full-cache", "--rounds=1", "--seconds=0.5")["workloads"]
    stock, cached = workload["rows"]
    assert stock["loads"] == 70 + stock["requests"]
    assert 70 <= cached["loads"] < 70 + cached["requests"]


def test_an_own_context_and_the_slow_relay(tmp_path):
    ciphers, scraper = benchmark(tmp_path, "ciphers", "scraper", "--rounds=1", "--seconds=0.05")[
        "workloads"
    ]
    stock, cached = ciphers["rows"]
    assert (stock["loads"], cached["loads"]) == (stock["handshakes"], 1)
    assert [row["loads"] for row in scraper["rows"][1:3]] == [1, 1]


@pytest.mark.parametrize(("name", "libraries"), [("httpx", 1), ("urlopen", 1), ("mixed", 4)])
def test_other_clients(name, libraries, tmp_path, monkeypatch):
    # What this machine's CA directory has beyond the bundle would take a load of its own.
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))
    progress = types.SimpleNamespace(update=lambda: None)
    workload = WORKLOADS[name]._replace(needs=None)
    with lab() as place:
        plain, ours = measure(workload, [PLAIN, OTHER_CLIENTS], place, 4, 1, 0.05, progress)
    assert (plain["loads"], ours["loads"]) == (plain["requests"], libraries)


@pytest.mark.parametrize("name", ["stores", "stores-first"])
def test_each_system_store_is_measured_on_new_connections_without_counting_loads(name, tmp_path):
    results = benchmark(tmp_path, name, "--rounds=1", "--seconds=0.01")
    rows = [row for workload in results["workloads"] for row in workload["rows"]]
    assert len(rows) == 4 * 2 * 3  # Layouts, libraries and clients.
    for row in rows:
        assert (row["loads"], row["handshakes"]) == (None, row["requests"])
        assert (row["requests"] == 1) == (name == "stores-first")
    assert results["output"].count("CPU, control: the plain library again / ") == 4 * 2


@pytest.mark.parametrize("style", ["urllib3", "urlopen"])
def test_a_store_without_the_servers_ca_voids_the_run(style, tmp_path, capfd):
    progress = types.SimpleNamespace(update=lambda: None)
    (workload,) = (w for w in SERIES["stores"] if (w.store, w.style) == ("company", style))
    with lab() as place:
        place["stores"] = system_stores(place)
        place["stores"]["company"]["SSL_CERT_DIR"] = str(tmp_path)
        with pytest.raises(SystemExit, match="request failed"):
            measure(workload, [OTHER_CLIENTS], place, 1, 1, 0.01, progress)
    assert "CERTIFICATE_VERIFY_FAILED" in capfd.readouterr().err


@needs_openssl
def test_the_system_stores_have_the_layouts_that_their_titles_give():
    def cas_in(paths):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        for path in filter(os.path.exists, paths):
            context.load_verify_locations(path)
        return set(context.get_ca_certs(binary_form=True))

    sizes = {}
    with lab() as place:
        big = len(cas_in([place["bundle"]]))
        for name, store in system_stores(place).items():
            directory = Path(store["SSL_CERT_DIR"])
            entries = set(directory.glob("*.[0-9]"))
            in_file = cas_in([store["SSL_CERT_FILE"]])
            sizes[name] = len(in_file), len(cas_in(entries) - in_file)
            openssl("rehash", directory)
            assert set(directory.glob("*.[0-9]")) == entries
    assert sizes == {
        "directory": (0, big),
        "company": (1, big),
        "same": (big, 0),
        "larger": (big, 3),
    }


def test_variables_that_choose_cas_are_cleared(monkeypatch):
    names = ["NIX_SSL_CERT_FILE", "SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "HOME"]
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", dict.fromkeys(names, "set"))
        clear_environment()
        assert [name for name in names if name in os.environ] == ["HOME"]


def test_the_readmes_sample_report_is_real():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    command, shown = re.search(r"\$ python (-m cachedssl --report.*)\n(.*\n.*)\n", readme).groups()
    result = subprocess.run(
        [sys.executable, *command.split()], cwd=ROOT, check=True, capture_output=True, text=True
    )
    seconds = r"\d+\.\d+"
    assert re.sub(seconds, "", result.stderr) == re.sub(seconds, "", shown) + "\n"


def test_a_failed_request_voids_the_run(other_bundle):
    progress = types.SimpleNamespace(update=lambda: None)
    with lab() as place, pytest.raises(SystemExit, match="request failed"):
        measure(WORKLOADS["get"], [CACHED], {**place, "bundle": other_bundle}, 1, 1, 0.01, progress)


def test_the_soak_rotates(tmp_path):
    last = benchmark(tmp_path, "--soak=30")["samples"][-1]
    assert (last["requests"], last["failures"]) == (30, 0)
    assert last["loads"] >= 5
    assert last["contexts"] == 1


def test_a_crawl_of_2000_origins_fits_in_1024_open_files():
    with lab(origins=2000) as place:
        result = run_python(
            """
            import os, resource
            resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
            from concurrent.futures import ThreadPoolExecutor
            import cachedssl, psutil, requests

            cachedssl.install(share_connections=True, idle_timeout=600)
            def visit(port):
                assert requests.get(f"https://127.0.0.1:{port}", verify=os.environ["CA"]).ok
            with ThreadPoolExecutor(30) as pool:
                list(pool.map(visit, os.environ["PORTS"].split()))
            print(psutil.Process().num_fds())
            """,
            CA=place["ca"],
            PORTS=" ".join(map(str, place["origins"])),
        )
    assert 256 <= int(result.stdout) < 270
