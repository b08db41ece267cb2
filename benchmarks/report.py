"""Results as a Markdown table, JSON and a chart."""

import itertools
import json
from operator import itemgetter

COLUMNS = {"Work": -32, "Peer": -26, "saferes, µs": 11, "Peer, µs": 10, "Ratio": 5, "Target": 6}
VERDICTS = {True: "met", False: "MISSED", None: ""}
COLOURS = {True: "#2a7ab0", False: "#d9662b", None: "#a9b0b6"}


def _line(cells, verdict):
    padded = (
        cell.rjust(width) if width > 0 else cell.ljust(-width)
        for cell, width in zip(cells, COLUMNS.values(), strict=True)
    )
    return f"| {' | '.join(padded)} | {verdict:6} |"


def _figure(value):
    return "" if value is None else f"{value:,.{2 if value < 1000 else 0}f}"


def heading(device):
    rules = ["-" * -width if width < 0 else "-" * (width - 1) + ":" for width in COLUMNS.values()]
    return f"\n## {device}\n\n{_line(COLUMNS, 'Result')}\n{_line(rules, '-' * 6)}"


def table_line(result):
    figures = [_figure(result[key]) for key in ("saferes_us", "peer_us", "ratio", "target")]
    verdict = (result["problem"] or VERDICTS[result["met"]]).replace("|", "\\|")
    return _line([result["work"], result["peer"], *figures], verdict)


def _by_device(results):
    return [(key, list(group)) for key, group in itertools.groupby(results, itemgetter("device"))]


def write(folder, about, results):
    lines = ["# Hot loops\n", *(f"- {key}: {value}" for key, value in about.items())]
    for device, group in _by_device(results):
        lines += [heading(device), *map(table_line, group)]
    (folder / "hot_loops.md").write_text("\n".join(lines) + "\n", encoding="utf-8")
    document = json.dumps({**about, "results": results}, indent=2)
    (folder / "hot_loops.json").write_text(document + "\n", encoding="utf-8")


def chart(path, results):
    """One bar for each ratio, on a log scale that starts from parity."""
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    ratios = [result["ratio"] for result in results] + [r["target"] or 1 for r in results]
    groups = _by_device(results)
    heights = [len(group) + 1 for _, group in groups]
    figure = Figure(
        figsize=(11, 1.1 + 0.3 * sum(heights) + 0.5 * len(groups)), layout="constrained"
    )
    figure.get_layout_engine().set(w_pad=0.15)
    panels = figure.subplots(len(groups), squeeze=False, height_ratios=heights)[:, 0]
    for axes, (device, group) in zip(panels, groups, strict=True):
        target = _panel(axes, device, group)
        axes.set_xlim(min(*ratios, 1) / 1.3, max(*ratios, 1) * 1.3)
    panels[-1].set_xlabel("saferes's time / the peer's time (further left is better)")
    meanings = {True: "target met", False: "target missed", None: "no target"}
    handles = [Patch(color=COLOURS[met], label=label) for met, label in meanings.items()]
    figure.legend(handles=[*handles, target], loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=110)


def _panel(axes, device, group):
    places = range(len(group))
    colours = [COLOURS[result["met"]] for result in group]
    axes.barh(places, [result["ratio"] - 1 for result in group], 0.65, left=1, color=colours)
    aims = [(result["target"], place) for place, result in enumerate(group) if result["target"]]
    (target,) = axes.plot([x for x, _ in aims], [y for _, y in aims], "k|", ms=13, mew=2)
    target.set_label("target")
    axes.axvline(1, color="#555", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:.3g}")
    axes.set_yticks(places, [f"{result['work']}  /  {result['peer']}" for result in group])
    axes.set_ylim(len(group) - 0.4, -0.6)
    axes.secondary_yaxis("right").set_yticks(places, [_figure(r["ratio"]) for r in group])
    axes.set_title(device, loc="left", fontweight="bold")
    axes.grid(axis="x", color="#e6e6e6")
    axes.set_axisbelow(True)
    return target
