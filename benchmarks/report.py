"""Results as Markdown."""

import os
import platform
import ssl
import statistics

import certifi
import requests
import urllib3

from .workloads import (
    CACHED,
    CONTROL,
    ONE_ADAPTER,
    ONE_SHOT,
    OTHER_CLIENTS,
    PLAIN,
    PLAIN_CONTROL,
    SHARED,
    STOCK,
    TUNNELS,
    UNCHECKED,
    WARM,
)

COLUMNS = ["client", "requests/s", "CPU ms/request", "p50 ms", "p99 ms"]
COLUMNS += ["requests", "loads", "handshakes", "peak MB"]


def environment():
    return {
        "Python": platform.python_version(),
        "OpenSSL": ssl.OPENSSL_VERSION.split()[1],
        "requests": requests.__version__,
        "urllib3": urllib3.__version__,
        "certifi": certifi.__version__,
        "cores": os.cpu_count(),
        "environment variables": len(os.environ),  # requests scans them in every call.
    }


def table(header, rows):
    rows = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*rows)]
    lines = [[row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in rows]
    lines.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def section(result):
    rows = [
        [
            row["client"],
            _with_spread(row, "requests_per_second"),
            _with_spread(row, "cpu_ms"),
            _number(row["p50_ms"]),
            _number(row["p99_ms"]),
            row["requests"],
            _loads(row),
            row["handshakes"],
            f"{row['peak_mb']:.0f}",
        ]
        for row in result["rows"]
    ]
    notes = [f"- {line}" for line in _ratios(result["rows"])]
    if result["missing"]:
        notes.append(f"- Not installed (see --install-peers): {'; '.join(result['missing'])}")
    title = f"### {result['title']} (threads: {result['threads']})"
    return "\n\n".join([title, table(COLUMNS, rows), "\n".join(notes)]) + "\n"


def summary(results):
    """Three lines on the first workload that ran."""
    result = next((result for result in results if result["rows"]), None)
    if result is None:
        return "Nothing was measured. Run with --install-peers first."
    stock, *others = result["rows"]
    lines = []
    for row in others[:2]:
        rate, cpu = _ratio(row, stock, "requests_per_second"), _ratio(row, stock, "cpu_ms")
        gain = f"{rate:.3g}x the requests per second, at {cpu:.0%} of the CPU for each"
        lines.append(f"{row['client']}: {gain}; CA loads: {_loads(row)}")
    rate = f"{_number(stock['requests_per_second'])} requests per second in `{result['name']}`"
    lines.insert(0, f"{stock['client']}: {rate}; CA loads: {_loads(stock)}")
    return "\n".join([f"{result['title']}:", *lines][-3:])


def _ratios(rows):
    by_label = {row["client"]: row for row in rows}
    one_shots = [client for client in ONE_SHOT if client.label in by_label]
    fastest = max(one_shots, key=lambda c: by_label[c.label]["requests_per_second"], default=None)
    for top, bottom, figure in [
        (STOCK, CACHED, "cpu_ms"),
        (STOCK, SHARED, "cpu_ms"),
        (PLAIN, OTHER_CLIENTS, "cpu_ms"),
        (CACHED, UNCHECKED, "cpu_ms"),
        (CONTROL, STOCK, "cpu_ms"),
        (PLAIN_CONTROL, PLAIN, "cpu_ms"),
        (SHARED, WARM, "requests_per_second"),
        (SHARED, ONE_ADAPTER, "requests_per_second"),
        (TUNNELS, SHARED, "requests_per_second"),
        (TUNNELS if TUNNELS.label in by_label else SHARED, fastest, "requests_per_second"),
    ]:
        if bottom and top.label in by_label and bottom.label in by_label:
            ratio = _ratio(by_label[top.label], by_label[bottom.label], figure)
            if top in (STOCK, PLAIN) and ratio < 1:  # There is nothing to save, so show the cost.
                top, bottom, ratio = bottom, top, 1 / ratio
            name = "CPU" if figure == "cpu_ms" else "Throughput"
            yield f"{name}, {top.label} / {bottom.label}: {ratio:.3f}"


def _ratio(top, bottom, figure):
    """Round by round, so that a slow spell of the machine falls on both sides."""
    return statistics.median(a / b for a, b in zip(top["rounds"][figure], bottom["rounds"][figure]))


def _with_spread(row, figure):
    values = row["rounds"][figure]
    low, _, high = statistics.quantiles(values, method="inclusive") if values[1:] else values * 3
    return f"{_number(row[figure])} ±{(high - low) / 2 / row[figure]:.0%}"


def _number(value):
    return f"{value:.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def _loads(row):
    return "n/a" if row["loads"] is None else row["loads"]
