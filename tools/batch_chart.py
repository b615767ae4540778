#!/usr/bin/env python3
"""Draws the speed-ups of batches in cudrive_bench's --benchmark_out JSON as an SVG bar chart."""

import argparse
import json
import math
import sys
from dataclasses import dataclass
from html import escape
from pathlib import Path

WIDTH = 760
PLOT_LEFT = 280
PLOT_WIDTH = 440
PLOT_TOP = 78
ROW_HEIGHT = 42
BAR_HEIGHT = 14
OURS, BY_HAND = "#1a7f37", "#afb8c1"

# The chart's label, the benchmark's row, its baseline, and whether the figures are rates.
WORK = (
    ("Requests of 1 ms, 64 streams", "the same, 1 ms kernel", "bare calls", True),
    ("Small requests, 64 streams", "requests, 64 streams", "bare calls", True),
    ("A step of 100 kernels", "100 kernels", "bare calls", False),
    ("30 kernels around a cuBLAS product", "15 kernels, cuBLAS, 15 kernels", "bare calls", False),
    ("One request's round trip", "a request's trip", "bare calls", False),
    ("One kernel and its wait", "one kernel", "cuStreamSynchronize", False),
)


@dataclass(frozen=True)
class SpeedUp:
    """How many times as fast as bare calls one kind of work is."""

    label: str
    ours: float
    by_hand: float


def read_results(path: Path) -> tuple[str, list[SpeedUp]]:
    """Returns the GPU's name and the speed-ups."""
    results = json.loads(path.read_text(encoding="utf-8-sig"))
    figures = {key: value for run in results["benchmarks"] for key, value in run.items()}
    rows = []
    for label, name, baseline, is_rate in WORK:
        bare = float(figures[f"baseline/batch: {name} / {baseline}"])
        sides = [float(figures[f"{x}/batch: {name} / by hand"]) for x in ("ours", "baseline")]
        if not all(0 < figure < math.inf for figure in (bare, *sides)):
            raise ValueError(f"a figure of '{name}' is out of range")
        rows.append(SpeedUp(label, *(side / bare if is_rate else bare / side for side in sides)))
    return str(results["context"]["gpu"]), rows


def tick_step(longest: float) -> float:
    """Returns a round step that covers `longest` in at most six ticks."""
    power = 10.0 ** math.floor(math.log10(longest / 6))
    return next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor * 6 >= longest)


def text(x: float, y: float, content: str, style: str = "") -> str:
    """Returns a label."""
    return f'<text x="{x:.1f}" y="{y:.1f}"{style}>{escape(content)}</text>'


def box(x: float, y: float, width: float, colour: str) -> str:
    """Returns a bar."""
    size = f'width="{width:.1f}" height="{BAR_HEIGHT}"'
    return f'<rect x="{x:.1f}" y="{y:.1f}" {size} fill="{colour}"/>'


def draw(gpu: str, rows: list[SpeedUp]) -> str:
    """Returns the chart."""
    longest = max(max(row.ours, row.by_hand) for row in rows)
    step = tick_step(longest)
    ticks = math.ceil(longest / step)
    scale = PLOT_WIDTH / (ticks * step)
    bottom = PLOT_TOP + ROW_HEIGHT * len(rows)
    title = "Ordinary calls in a batch, against the same calls to the bare driver"
    bold = ' font-weight="bold"'

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 32}" role="img"'
        f' width="{WIDTH}" font-family="sans-serif" font-size="13" fill="#1f2328">',
        f"<title>{title}</title>",
        '<rect width="100%" height="100%" fill="#ffffff"/>',
        text(16, 28, title, f' font-size="16"{bold}'),
        text(16, 50, f"Times as fast, on {gpu}"),
    ]
    for x, name, colour in ((430, "cudrive::batch", OURS), (560, "a graph made by hand", BY_HAND)):
        parts += [box(x, 38, BAR_HEIGHT, colour), text(x + 20, 50, name)]
    for tick in range(ticks + 1):
        left = PLOT_LEFT + tick * step * scale
        parts.append(f'<path d="M{left:.1f} {PLOT_TOP - 8}V{bottom}" stroke="#e6e9ec"/>')
        parts.append(text(left, bottom + 18, f"{tick * step:g}x", ' text-anchor="middle"'))
    for index, row in enumerate(rows):
        top = PLOT_TOP + index * ROW_HEIGHT
        parts.append(text(PLOT_LEFT - 10, top + BAR_HEIGHT + 5, row.label, ' text-anchor="end"'))
        for value, colour in ((row.ours, OURS), (row.by_hand, BY_HAND)):
            parts.append(box(PLOT_LEFT, top, value * scale, colour))
            parts.append(text(PLOT_LEFT + value * scale + 6, top + 12, f"{value:.1f}x"))
            top += BAR_HEIGHT + 1
    return "\n".join([*parts, "</svg>", ""])


def main() -> None:
    """Runs the command."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="the JSON file to read")
    parser.add_argument("chart", type=Path, help="the SVG file to write")
    args = parser.parse_args()
    try:
        args.chart.write_text(draw(*read_results(args.results)), encoding="utf-8")
    except OSError as error:
        sys.exit(str(error))
    except (KeyError, TypeError, ValueError) as error:
        sys.exit(f"cannot chart {args.results}: {error!r}")


if __name__ == "__main__":
    main()
