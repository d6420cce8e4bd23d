"""How a load grows with the bundle: python -m benchmarks.bundles"""

import logging
import ssl
import statistics
import tempfile
import textwrap
import time
import tracemalloc
from contextlib import suppress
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


# What 16 MiB is filled with, before one indented certificate that calls for a repair.
FLOODS = {
    "empty DER": b"\x30\x81\x00",
    "DER headers": b"\x30\x82",
    "blank lines": b"\n",
    "spaces": b" ",
    "long comments": b"# " + b"x " * 30 + b"\n",
    "words": b"ab ",
    "BEGIN lines": b"-----BEGIN CERTIFICATE-----\n",
    "dashes": b"-",
    "markers": b"-----BEGIN A-----" + b"a" * 200 + b"-----END A-----",
    "quotes": b"'" * 5000 + b"-----BEGIN CERTIFICATE-----",
    "escapes": b"\\n",
    "emoji": "\U0001f512".encode(),
    "base64": b"QUJD",
    "invalid UTF-8": b"a\xff",
    "comment openers": b"<!--" + b" " * 60 + b"\n",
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


def flood(path, unit, prefix):
    """CPU milliseconds, and the peak of Python's own memory in MB, whatever the answer is."""
    tail = b"\n" + FORMS["indented"](trustme.CA().cert_pem.bytes().decode())
    path.write_bytes(prefix + unit * ((16 * 1024**2 - 2000) // len(unit)) + tail)
    started = time.process_time()
    with suppress(OSError):
        load(path)
    milliseconds = (time.process_time() - started) * 1000
    tracemalloc.start()
    with suppress(OSError):
        load(path)
    peak = tracemalloc.get_traced_memory()[1] / 1024**2
    tracemalloc.stop()
    return [f"{milliseconds:.0f}", f"{peak:.0f}"]


def main():
    logging.disable(logging.WARNING)  # The floods hold a certificate that OpenSSL skips.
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
        sound = trustme.CA().cert_pem.bytes()
        floods = [
            [name, *flood(path, unit, b""), *flood(path, unit, sound)]
            for name, unit in FLOODS.items()
        ]
    counts = " and ".join(str(text.count("BEGIN CERTIFICATE")) for text in (small, large))
    print(f"{ssl.OPENSSL_VERSION}; {counts} certificates\n")
    print(table(["form", "certifi, ms", "certifi, MB", "10x, ms", "10x, MB"], rows), end="\n\n")
    print(
        table(["16 MiB of", "alone, ms", "alone, MB", "after a CA, ms", "after a CA, MB"], floods)
    )


main()
