"""Draws the `get` workload: python -m benchmarks.chart RESULTS.json CHART.png"""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure


def draw(results, path):
    (result,) = (result for result in results["workloads"] if result["name"] == "get")
    groups = {"One call per request": [], "One long-lived client": []}
    for row in sorted(result["rows"], key=lambda row: row["requests_per_second"]):
        is_long_lived = "long-lived" in row["client"] or "warm" in row["client"]
        groups["One long-lived client" if is_long_lived else "One call per request"].append(row)
    figure = Figure(figsize=(8, 5.6), layout="constrained")
    sizes = [len(rows) for rows in groups.values()]
    for axes, (title, rows) in zip(
        figure.subplots(2, sharex=True, height_ratios=sizes), groups.items()
    ):
        labels = [
            row["client"].replace(", one-shot", "").replace(", long-lived client", "")
            for row in rows
        ]
        colors = ["#0b6bcb" if "cachedssl" in label else "#a9b1ba" for label in labels]
        bars = axes.barh(labels, [row["requests_per_second"] for row in rows], color=colors)
        axes.bar_label(bars, fmt="{:,.0f}", padding=3)
        axes.set_title(title, loc="left", fontweight="bold")
        axes.spines[["top", "right"]].set_visible(False)
        axes.margins(x=0.1)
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
