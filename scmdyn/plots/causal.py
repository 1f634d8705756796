"""The causal graph as a picture."""

from typing import Any

import networkx as nx
import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from scmdyn.plots.canvas import canvas

# Causes stand round the next state, so that no arrow passes behind a node.
_COLOURS = {"X(t)": "#c6dbef", "X(t+1)": "#9ecae1", "U": "#fdd0a2", "E": "#c7e9c0"}
_WORDS = {"X(t)": "state", "U": "parameters", "E": "edge"}


def plot_causal_graph(graph: nx.DiGraph, ax: Axes | None) -> Axes:
    kinds = dict(graph.nodes(data="kind"))
    shared = [n for n in graph if kinds[n] == "U" and any(kinds[m] != "X(t+1)" for m in graph[n])]
    columns = {
        -1.0: [n for kind in ("X(t)", "U") for n in graph if kinds[n] == kind and n not in shared],
        0.0: [n for n in graph if kinds[n] == "X(t+1)"],
        1.0: [n for n in graph if kinds[n] == "E"],
        1.8: shared,
    }
    places = {
        node: (x, -(row + 0.5) / len(nodes))
        for x, nodes in columns.items()
        for row, node in enumerate(nodes)
    }
    height = float(np.clip(0.28 * max(map(len, columns.values())) + 1, 3, 30))
    ax = canvas(ax, (8, height))
    boxes = {
        node: ax.text(
            *places[node],
            node,
            ha="center",
            va="center",
            fontsize="small",
            parse_math=False,
            bbox={
                "boxstyle": "round",
                "facecolor": _COLOURS[kinds[node]],
                "edgecolor": "black" if unknown else "none",
            },
        )
        for node, unknown in graph.nodes(data="unknown")
    }
    for cause, effect in graph.edges:
        arrow = {"arrowstyle": "-|>", "color": "0.6", "linewidth": 0.6, "shrinkA": 3, "shrinkB": 3}
        side = float(places[cause][0] < places[effect][0])  # of the cause's box
        ends: dict[str, Any] = {"xycoords": boxes[effect], "textcoords": boxes[cause]}
        ax.annotate("", (1 - side, 0.5), (side, 0.5), arrowprops=arrow, zorder=2, **ends)
    key = [Patch(color=_COLOURS[kind], label=word) for kind, word in _WORDS.items()]
    key.append(Patch(fill=False, label="holds an unknown"))
    ax.legend(handles=key, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, frameon=False)
    ax.set(xlim=(-1.3, 2.1 if shared else 1.3), ylim=(-1, 0))
    ax.set_axis_off()
    return ax
