"""A chain of contacts as a picture: a row for each node, and an arrow for each link."""

import networkx as nx
from matplotlib.axes import Axes

from scmdyn.plots.canvas import canvas
from scmdyn.plots.scenery import FAINT, INK, colour


def plot_chain(graph: nx.DiGraph, least: float, ax: Axes | None) -> Axes:
    source = graph.graph["source"]
    links = [edge for edge in graph.edges(data=True) if edge[2]["probability"] >= least]
    links.sort(key=lambda edge: (edge[2]["time"], edge[0] != source))
    nodes = dict.fromkeys([source, *(node for edge in links for node in edge[:2])])
    rows = {node: -row for row, node in enumerate(nodes)}
    ax = canvas(ax, (6.0, 1.3 + 0.55 * len(rows)))
    for row in rows.values():
        ax.axhline(row, color=FAINT, zorder=0)
    for giver, taker, link in links:
        time, row, share = link["time"], rows[taker], link["probability"]
        arrow = {"arrowstyle": "-|>", "color": INK, "linewidth": 0.5 + 1.5 * share, "shrinkA": 0}
        ax.annotate("", (time, row), (time, rows[giver]), arrowprops=arrow)
        ax.plot(link["interval"], [row, row], color=colour(0), linewidth=5, alpha=0.4)
        ax.plot(time, row, "o", color=colour(0), markersize=5)
        words = f"{link['kind']}, {share:.0%}"
        ax.annotate(words, (time, row), (6, 5), textcoords="offset points", fontsize="small")
    ax.set_yticks(list(rows.values()), ["do", *map(str, list(rows)[1:])], parse_math=False)
    early, late = ax.get_xlim()
    ax.set_xlim(early, late + 0.3 * (late - early))  # room for the last label
    ax.set(xlabel="time, with its 90% interval", ylim=(0.5 - len(rows), 0.5))
    ax.set_title(source, parse_math=False)
    return ax
