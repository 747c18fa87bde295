"""Tables in Markdown, and their places in docs/performance.md."""

import re
import statistics
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"


def table(header, rows):
    lines = [header, ["---"] + ["---:"] * (len(header) - 1), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def figure(number):
    return f"{number:,.0f}" if number >= 100 else f"{number:.1f}" if number >= 10 else f"{number:.2f}"


def microseconds(seconds):
    return figure(seconds * 1e6)


def times(ratio):
    return f"{figure(ratio)}x"


def publish(section, text):
    """Replace what stands between a section's two markers."""
    page = DOCS / "performance.md"
    marked = re.compile(f"(<!-- {section} -->\n).*?(<!-- end -->)", re.DOTALL)
    updated, count = marked.subn(lambda match: f"{match[1]}{text}\n{match[2]}", page.read_text())
    if count != 1:
        raise ValueError(f"{page} has no place for the section {section!r}")
    page.write_text(updated)


def ratios(results, above, below):
    """By program, one figure over another, where both were measured."""
    return {
        name: each[above] / each[below] for name, each in results.items() if {above, below} <= each.keys()
    }


def mean_and_least(speeds):
    if not speeds:
        return ""
    least = min(speeds, key=speeds.get)
    mean = statistics.geometric_mean(speeds.values())
    return f"**{times(mean)}** over {len(speeds)}; least {times(speeds[least])}, `{least}`"


def median_and_worst(costs, show):
    if not costs:
        return ""
    worst = max(costs, key=costs.get)
    return f"{show(statistics.median(costs.values()))}; worst {show(costs[worst])}, `{worst}`"


def column(results, key):
    return {name: each[key] for name, each in results.items() if key in each}


def cell(result, show, key, below=None):
    """A figure or a ratio of two, or nothing if it was not measured."""
    if key not in result or (below is not None and below not in result):
        return ""
    return show(result[key] if below is None else result[key] / result[below])


def failures(results, where=""):
    """A line for each measurement that failed."""
    return [
        f"- `{name}`{where}: {key} ({reason})"
        for name, each in results.items()
        for key, reason in each.items()
        if key.endswith("failed")
    ]


def paragraphs(*parts):
    return "\n\n".join(filter(None, parts))


def milliseconds(seconds):
    return figure(seconds * 1e3)


def in_seconds(seconds):
    return f"{seconds:.2f} s"


def in_megabytes(megabytes):
    return f"{megabytes:.0f} MB"
