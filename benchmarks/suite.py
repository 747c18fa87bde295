"""The programs of `benchmarks.programs` as they stand, against NumPy and rewrites in JAX and Numba."""

import numpy as np

from benchmarks.measuring import SIZES, all_failures, cost_cells, cost_rows, measure_all, time_cell
from benchmarks.programs import PROGRAMS
from benchmarks.reporting import cell, mean_and_least, paragraphs, ratios, table, times
from benchmarks.rewrites import is_rewritten

PEERS = {"NumPy": "NumPy", "better Numba": "the better Numba", "JAX": "JAX"}


def draw(results, path):
    from matplotlib.figure import Figure

    speeds = ratios(results, "NumPy", "ndflow")
    names = sorted(speeds, key=speeds.get)
    chart = Figure(figsize=(7, 0.17 * len(names) + 1), layout="constrained")
    axes = chart.subplots()
    axes.barh(names, np.array([speeds[name] for name in names]) - 1, left=1, label="ndflow, unmodified")
    for peer, marker, colour in (("JAX", "o", "tab:orange"), ("better Numba", "x", "black")):
        theirs, label = ratios(results, "NumPy", peer), f"{peer.removeprefix('better ')}, rewritten"
        axes.plot(list(theirs.values()), list(theirs), marker, color=colour, markersize=4, label=label)
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set(xscale="log", xlabel="speed against NumPy", ylim=(-1, len(names)))
    axes.tick_params(axis="y", labelsize=8)
    axes.legend(loc="lower right")
    chart.savefig(path, dpi=100)


def summary(results):
    rows = [
        [f"Speed against {title}, geometric mean"]
        + [mean_and_least(ratios(each, peer, "ndflow")) for each in results.values()]
        for peer, title in PEERS.items()
    ]
    return table(["Summary", *SIZES.values()], rows + cost_rows(results))


def report(results):
    def row(name, each, peers):
        title = f"`{name}`" + ("" if each.get("compiled", True) else " (uncompiled)")
        speeds = [cell(each, times, peer, "ndflow") for peer in peers]
        return [title, time_cell(each, "ndflow"), *speeds, *cost_cells(each)]

    tables = [
        table(
            [title, "ndflow, ms", *[f"Against {PEERS[peer]}" for peer in peers], "First call, s", "Extra MB"],
            [row(name, each, peers) for name, each in results[size].items()],
        )
        for size, title in SIZES.items()
        for peers in [[peer for peer in PEERS if peer != "JAX" or size == "full"]]
    ]
    return paragraphs(summary(results), *tables, all_failures(results))


def run(folder, options):
    results = measure_all(PROGRAMS, options, is_rewritten)
    draw(results["full"], folder / "suite.png")
    return report(results)
