"""Many requests.get calls on shared connections, while the bundle is rotated."""

import os
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import requests
from tqdm import tqdm

import cachedssl

from .report import table

ROTATIONS = 200
MAX_SECONDS = 2 * 60 * 60


def heap_megabytes():
    """What malloc has handed out. Resident memory also counts what it keeps after a free."""
    if not hasattr(psutil, "heap_info"):  # As on musl.
        return "n/a"
    heap = psutil.heap_info()
    return round((heap.heap_used + heap.mmap_used) / 1024**2, 1)


def soak(lab, count, threads):
    """Returns a sample for each stretch between rotations."""
    bundle, url = Path(lab["bundle"]), f"https://127.0.0.1:{lab['origins'][0]}/"
    content, process = bundle.read_bytes(), psutil.Process()
    stretch = max(count // ROTATIONS, threads)
    failures, samples, started = Counter(), [], time.monotonic()

    def request(number):
        if number % stretch == stretch // 2:  # While the other threads are mid-request.
            bundle.with_suffix(".new").write_bytes(content + b"# %d\n" % number)
            os.replace(bundle.with_suffix(".new"), bundle)
        try:
            status = requests.get(url, verify=str(bundle), timeout=60).status_code
        except OSError as error:
            return type(error).__name__
        return None if status == 200 else f"status {status}"

    progress = tqdm(total=count, unit="request", disable=None)
    with cachedssl.install(share_connections=True), ThreadPoolExecutor(threads) as pool, progress:
        for first in range(0, count, stretch):
            numbers = range(first, min(first + stretch, count))
            failures.update(filter(None, pool.map(request, numbers)))
            progress.update(len(numbers))
            samples.append(
                {
                    "requests": numbers.stop,
                    "seconds": round(time.monotonic() - started),
                    "failures": sum(failures.values()),
                    "loads": cachedssl.cache_info().misses,
                    "contexts": cachedssl.cache_info().currsize,
                    "heap MB": heap_megabytes(),
                    "resident MB": round(process.memory_info().rss / 1024**2),
                    "open files": process.num_fds() if psutil.POSIX else process.num_handles(),
                }
            )
            if samples[-1]["seconds"] > MAX_SECONDS:
                failures["out of time"] += 1
                break
    step = max(len(samples) // 10, 1)
    print(table(list(samples[0]), [s.values() for s in samples[::-step][::-1]]))
    return {"samples": samples, "failures": dict(failures)}
