"""The ratios to the better peer as an SVG bar chart."""

import math
from html import escape

from results import OURS, Results, rounded

WIDTH, ROW_HEIGHT, BAR_HEIGHT = 860, 26, 16
PLOT_LEFT, PLOT_RIGHT, PLOT_TOP = 370, 790, 56
# Light and dark. It has a background of its own, since a page's theme need not be the system's.
COLOURS = {
    "paper": ("#ffffff", "#0d1117"),
    "ink": ("#1f2328", "#e6edf3"),
    "grid": ("#d8dee4", "#30363d"),
    "ahead": ("#0969da", "#4493f8"),
    "behind": ("#bc4c00", "#f0883e"),
}


def paint(colour: str) -> str:
    return f'class="{colour}" fill="{COLOURS[colour][0]}"'


def box(colour: str, x: float, y: float, width: float, height: float) -> str:
    return f'<rect {paint(colour)} x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}"/>'


def label(text: str, x: float, y: float, anchor: str = "start", size: int = 13) -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" font-size="{size}"'
    return f"<text {paint('ink')} {place}>{escape(text)}</text>"


def svg(results: Results) -> str:
    ratios = {row.measure.name: ratio for row in results.rows if (ratio := row.ratio_to_better_peer())}
    if not ratios:
        raise ValueError(f"a chart needs figures of both {OURS} and a peer")
    # A logarithmic scale, so that half as good is as long a bar as twice as good.
    lowest = math.floor(math.log10(min(1, *ratios.values())))
    highest = math.ceil(math.log10(max(10, *ratios.values())))

    def x_of(ratio: float) -> float:
        return PLOT_LEFT + (PLOT_RIGHT - PLOT_LEFT) * (math.log10(ratio) - lowest) / (highest - lowest)

    peers = " and ".join(name for name in results.versions if name != OURS)
    title = f"{OURS} against {peers}: times as good as the better peer"
    bottom = PLOT_TOP + ROW_HEIGHT * len(ratios)
    height = bottom + 36
    shapes = [box("paper", 0, 0, WIDTH, height), label(title, WIDTH / 2, 32, "middle", size=16)]
    for power in range(lowest, highest + 1):
        x = x_of(10**power)
        shapes.append(box("grid" if power else "ink", x - 0.5, PLOT_TOP, 1, bottom - PLOT_TOP))
        shapes.append(label(f"{rounded(10**power)}×", x, bottom + 20, "middle"))
    for index, (name, ratio) in enumerate(ratios.items()):
        top = PLOT_TOP + ROW_HEIGHT * index + (ROW_HEIGHT - BAR_HEIGHT) / 2
        left, right = sorted([x_of(1), x_of(ratio)])
        shapes.append(label(name, PLOT_LEFT - 12, top + 12, "end"))
        shapes.append(box("ahead" if ratio >= 1 else "behind", left, top, right - left, BAR_HEIGHT))
        shapes.append(label(f"{rounded(ratio)}×", right + 6, top + 12))

    dark = " ".join(f".{name} {{ fill: {colour} }}" for name, (_, colour) in COLOURS.items())
    size = f'width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}"'
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="Helvetica, Arial, sans-serif">',
        f"<title>{escape(title)}</title>",
        f"<style>@media (prefers-color-scheme: dark) {{ {dark} }}</style>",
        *shapes,
        "</svg>\n",
    ]
    return "\n".join(lines)
