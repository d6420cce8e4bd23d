"""Runs a workload's clients in interleaved rounds."""

import json
import random
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack

from . import peers
from .lab import ROOT

PACE_SECONDS = 1.0


class Worker:
    def __init__(self, client, workload, lab, threads):
        ports = [lab["mtls"]] if workload.mtls else lab["origins"][: workload.origins]
        ports = [lab["distant"]] if workload.is_distant else ports
        path = "download" if workload.style == "download" else ""
        verify = False if workload.trust == "nothing" else lab[workload.trust]
        store = lab["stores"][workload.store] if workload.store else {}
        job = {
            "function": client.function,
            "style": client.style or workload.style,
            "threads": threads,
            "urls": [f"https://127.0.0.1:{port}/{path}" for port in ports],
            "bundle": store.get("SSL_CERT_FILE", lab["bundle"]),
            "store": store,
            "verify": workload.default_bundle or verify,
            "cert": lab["client"] if workload.mtls else None,
            "tenants": lab["tenants"][: workload.tenants],
            "pyopenssl": workload.pyopenssl,
            "cold": workload.cold,
            "paced": workload.is_paced,
            "proxy": f"http://127.0.0.1:{lab['proxy']}" if workload.proxy else None,
        }
        peer = workload.peer_of(client)
        python = peers.python_of(peer) if peer else sys.executable
        self.command = [python, "-m", "benchmarks.worker", json.dumps(job)]
        self.client, self.process = client, None
        self.finished_at = time.monotonic()

    def rest(self, seconds, at_least):
        """Wait until its last round is `seconds` ago, and long enough for the CPU to go idle."""
        time.sleep(max(self.finished_at + seconds - time.monotonic(), at_least))

    def run(self, seconds):
        if self.process is None:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            self.process = subprocess.Popen(self.command, cwd=ROOT, text=True, **pipes)
        print(seconds, file=self.process.stdin, flush=True)
        if not (line := self.process.stdout.readline()):
            raise SystemExit(f"A request failed for {self.client.label}, so the run is void.")
        self.finished_at = time.monotonic()
        return json.loads(line)

    def close(self):
        if self.process:
            self.process.kill()
            self.process.communicate()
            self.process = None


def measure(workload, clients, lab, threads, rounds, seconds, progress, processes=1):
    """One row per client. Each process's first round warms it up, and is not timed."""
    # Any fixed order favours some place: a client that has just run finds the CPU's caches warm.
    shuffler = random.Random(0)
    if workload.cold or workload.is_paced:
        seconds = 0  # Each round is one request.
    timed = {client: [] for client in clients}
    for _ in range(processes):
        with ExitStack() as stack:
            results = {Worker(client, workload, lab, threads): [] for client in clients}
            for worker in results:
                stack.callback(worker.close)
            for _ in range(rounds + 1):
                for worker in shuffler.sample(list(results), len(results)):
                    if workload.is_paced:
                        worker.rest(PACE_SECONDS, at_least=PACE_SECONDS / len(results))
                    results[worker].append(worker.run(seconds))
                    if workload.cold:
                        worker.close()
                    progress.update()
        for worker, own in results.items():
            timed[worker.client] += own[1:]
    return [
        summarize(worker.client, timed[worker.client], own[-1:] if workload.cold else own)
        for worker, own in results.items()
    ]


def summarize(client, timed, counted):
    """`counted` has the rounds of the last process, which the totals are for."""
    latencies = sorted(seconds for r in timed for seconds in r["latencies"])
    cpu = [r["cpu"] / len(r["latencies"]) * 1000 for r in timed]
    rates = [len(r["latencies"]) / r["wall"] for r in timed]
    return {
        "client": client.label,
        "requests_per_second": statistics.median(rates),
        "cpu_ms": statistics.median(cpu),
        "p50_ms": latencies[len(latencies) // 2] * 1000,
        "p99_ms": latencies[len(latencies) * 99 // 100] * 1000,
        "requests": sum(len(r["latencies"]) for r in counted),
        # libcurl loads its bundle where Python cannot count.
        "loads": None if "curl" in client.function else counted[-1]["loads"],
        "handshakes": sum(r["handshakes"] for r in counted),
        "peak_mb": counted[-1]["peak_mb"],
        "rounds": {"requests_per_second": rates, "cpu_ms": cpu},
    }
