"""The programs of `benchmarks.loops` against plain Python, `numba.njit` of the same source, and `prange`."""

from benchmarks.loops import PROGRAMS
from benchmarks.measuring import SIZES, all_failures, cost_cells, cost_rows, measure_all, time_cell
from benchmarks.reporting import cell, column, mean_and_least, paragraphs, ratios, table, times

PEERS = {
    "Numba": "Numba on the same source",
    "better Numba": "the better of that and `prange`",
    "Python": "Python",
}


def summary(results):
    rows = [
        [f"Programs that {who} compiles and gets right"]
        + [f"{len(column(each, who))} of {len(each)}" for each in results.values()]
        for who in ("ndflow", "Numba")
    ]
    rows += [
        [f"Speed against {title}, geometric mean"]
        + [mean_and_least(ratios(each, peer, "ndflow")) for each in results.values()]
        for peer, title in PEERS.items()
    ]
    return table(["Summary", *SIZES.values()], rows + cost_rows(results))


def report(results):
    def cells(each):
        speeds = [cell(each, times, peer, "ndflow") for peer in ("Python", "Numba", "Numba's threads")]
        return [time_cell(each, "ndflow"), *speeds, *cost_cells(each)]

    header = [
        "ndflow, ms",
        "Against Python",
        "Against Numba",
        "Against `prange`",
        "First call, s",
        "Extra MB",
    ]
    tables = [
        table([title, *header], [[f"`{name}`", *cells(each)] for name, each in results[size].items()])
        for size, title in SIZES.items()
    ]
    return paragraphs(summary(results), *tables, all_failures(results))


def run(folder, options):
    return report(measure_all(PROGRAMS, options))
