"""One client under one workload, in a process of its own. Runs a round for each line of input."""

import json
import os
import sys

job = json.loads(sys.argv[1])
if job["style"] == "grequests":
    import grequests  # noqa: F401  It has to patch ssl before the imports below.

import gc  # noqa: E402
import inspect  # noqa: E402
import itertools  # noqa: E402
import time  # noqa: E402
import warnings  # noqa: E402
from concurrent.futures import ThreadPoolExecutor  # noqa: E402
from pathlib import Path  # noqa: E402

from . import clients  # noqa: E402
from .counting import Loads  # noqa: E402

MAX_REQUESTS_PER_ROUND = 200_000


class Round:
    """Hands out URLs until the time is up, and records the answers."""

    urls = itertools.cycle(job["urls"])

    def __init__(self, seconds):
        self.deadline = time.perf_counter() + seconds
        self.latencies, self.firsts = [], []

    def __iter__(self):
        while True:
            yield next(self.urls), time.perf_counter()
            if (
                time.perf_counter() >= self.deadline
                or len(self.latencies) >= MAX_REQUESTS_PER_ROUND
            ):
                return

    def record(self, started, body):
        self.latencies.append(time.perf_counter() - started)
        self.firsts.append(int(body) == 1)


def make_runner(get):
    """A function that runs one round on the job's number of threads, greenlets or tasks."""
    count = job["threads"]

    def work(round_):
        for url, started in round_:
            round_.record(started, get(url))

    async def work_async(round_):
        for url, started in round_:
            round_.record(started, await get(url))

    if inspect.iscoroutinefunction(get):
        import asyncio

        loop = asyncio.new_event_loop()
        asyncio.set_event_loop(loop)
        return lambda round_: loop.run_until_complete(
            asyncio.gather(*map(work_async, [round_] * count))
        )
    if job["style"] == "grequests":
        import gevent.pool

        return lambda round_: gevent.pool.Pool(count).map(work, [round_] * count)
    if job["paced"] or job["store"]:  # Waking a thread would add to both sides of the ratio.
        return work
    pool = ThreadPoolExecutor(count)
    return lambda round_: list(pool.map(work, [round_] * count))


def count_loads():
    loads = Loads().start()
    if job["pyopenssl"]:
        from urllib3.contrib import pyopenssl

        pyopenssl.inject_into_urllib3()
        load = pyopenssl.PyOpenSSLContext.load_verify_locations

        def counted(self, *args, **kwargs):  # cachedssl does no more for a wrapper on this class.
            loads.append("pyOpenSSL")
            return load(self, *args, **kwargs)

        pyopenssl.PyOpenSSLContext.load_verify_locations = counted
    return loads


def peak_megabytes():
    status = Path("/proc/self/status")
    if status.exists():  # On Linux, ru_maxrss starts at the parent's.
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) / 1024
    if sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset / 1024**2
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024**2


def prepare_for_store():
    """Everything up to the first request, which is then timed alone."""
    import encodings.idna  # noqa: F401  requests imports it early, and urlopen as it connects.

    os.environ.update(job["store"])
    run = make_runner(getattr(clients, job["function"])(job))
    gc.collect()  # Or a collection that the imports have made due could fall in the request.
    return run


def main():
    # The counter imports ctypes. A new process may not have it, and must pay if cachedssl needs it.
    loads = None if job["cold"] or job["store"] else count_loads()
    if job["verify"] is True:
        import certifi

        certifi.where = lambda: job["bundle"]
    if job["verify"] is False:
        warnings.filterwarnings("ignore", "Unverified HTTPS request")
    run = prepare_for_store() if job["store"] else None
    for line in sys.stdin:
        cpu, wall = time.process_time(), time.perf_counter()
        run = run or make_runner(getattr(clients, job["function"])(job))
        round_ = Round(float(line))
        run(round_)
        cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
        result = {
            "cpu": cpu,
            "wall": wall,
            "latencies": round_.latencies,
            "loads": None if loads is None else len(loads),
        }
        result.update(handshakes=sum(round_.firsts), peak_mb=peak_megabytes())
        print(json.dumps(result), flush=True)
    os._exit(0)  # Long-lived clients are left open, and some would complain.


main()
