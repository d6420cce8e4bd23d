"""Draws the `get` workload: python -m benchmarks.chart RESULTS.json CHART.png"""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure


def draw(results, path):
    (result,) = (result for result in results["workloads"] if result["name"] == "get")
    one_shot, long_lived = [], []
    for row in sorted(result["rows"], key=lambda row: row["requests_per_second"]):
        is_long_lived = "long-lived client" in row["client"] or "warm" in row["client"]
        if is_long_lived or not row["client"].startswith("floor"):
            (long_lived if is_long_lived else one_shot).append(row)
    groups = {"One call per request": one_shot, "One long-lived client (a wider scale)": long_lived}
    figure = Figure(figsize=(8, 5.6), layout="constrained")
    sizes = [len(rows) for rows in groups.values()]
    for axes, (title, rows) in zip(figure.subplots(2, height_ratios=sizes), groups.items()):
        labels = [
            row["client"]
            .replace(", one-shot", "")
            .replace(", long-lived client", "")
            .replace("floor: one", "requests, one")
            for row in rows
        ]
        colors = ["#0b6bcb" if "cachedssl" in label else "#a9b1ba" for label in labels]
        bars = axes.barh(labels, [row["requests_per_second"] for row in rows], color=colors)
        axes.bar_label(bars, fmt="{:,.0f}", padding=3)
        axes.set_title(title, loc="left", fontweight="bold")
        axes.spines[["top", "right"]].set_visible(False)
        axes.margins(x=0.12)
    versions = results["environment"]
    axes.set_xlabel(
        f"requests/s: {result['threads']} threads, loopback, {versions['cores']} cores, "
        f"Python {versions['Python']}, OpenSSL {versions['OpenSSL']}"
    )
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        raise SystemExit(__doc__)
    draw(json.loads(Path(sys.argv[1]).read_text()), sys.argv[2])
