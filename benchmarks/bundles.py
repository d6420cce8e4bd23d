"""How a load grows with the bundle: python -m benchmarks.bundles"""

import ssl
import statistics
import tempfile
import textwrap
import time
import tracemalloc
from pathlib import Path

import certifi
import trustme

import cachedssl

from .report import table

FORMS = {
    "PEM": str.encode,
    "UTF-16": lambda text: text.encode("utf-16"),
    "indented": lambda text: textwrap.indent(text, "  ").encode(),
    "literal \\n": lambda text: text.replace("\n", "\\n").encode(),
}


def load(path):
    return cachedssl.get_context(path, cache=cachedssl.ContextCache())


def measure(path, expected):
    """Median CPU milliseconds, and the peak of Python's own memory in MB."""
    times = []
    for _ in range(5):
        started = time.process_time()
        context = load(path)
        times.append((time.process_time() - started) * 1000)
        if context.cert_store_stats()["x509"] != expected:
            raise SystemExit(f"{path} did not load whole")
    tracemalloc.start()
    load(path)
    peak = tracemalloc.get_traced_memory()[1] / 1024**2
    tracemalloc.stop()
    return statistics.median(times), peak


def main():
    small = large = Path(certifi.where()).read_text(encoding="utf-8")
    count = small.count("BEGIN CERTIFICATE")
    for _ in range(9 * count):  # Distinct, since OpenSSL drops repeats, and of certifi's mean size.
        large += trustme.CA().cert_pem.bytes().decode().ljust(len(small) // count, "#") + "\n"
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        for name, encode in FORMS.items():
            row = [name]
            for text in (small, large):
                path = Path(directory, "bundle")
                path.write_bytes(encode(text))
                milliseconds, megabytes = measure(path, text.count("BEGIN CERTIFICATE"))
                row += [f"{milliseconds:.0f}", f"{megabytes:.1f}"]
            rows.append(row)
    counts = " and ".join(str(text.count("BEGIN CERTIFICATE")) for text in (small, large))
    print(f"{ssl.OPENSSL_VERSION}; {counts} certificates\n")
    print(table(["form", "certifi, ms", "certifi, MB", "10x, ms", "10x, MB"], rows))


main()
