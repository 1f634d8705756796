"""The causal graph as a picture."""

from typing import Any

import networkx as nx
import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from scmdyn._errors import InputError
from scmdyn._formats import percent
from scmdyn.plots.canvas import canvas

# Causes stand round the next state, so that no arrow passes behind a node.
_COLOURS = {"X(t)": "#c6dbef", "X(t+1)": "#9ecae1", "U": "#fdd0a2", "E": "#c7e9c0"}
_WORDS = {"X(t)": "state", "U": "parameters", "E": "edge"}
_FAINTEST = 0.2
_STEP = 0.8  # between the columns of parameters' causes
_MOST_WRITTEN = 20  # nodes in a table that has room for its figures


def plot_causal_graph(graph: nx.DiGraph, ax: Axes | None) -> Axes:
    kinds = dict(graph.nodes(data="kind"))
    shared = [n for n in graph if kinds[n] == "U" and any(kinds[m] != "X(t+1)" for m in graph[n])]
    columns = {
        -1.0: [n for kind in ("X(t)", "U") for n in graph if kinds[n] == kind and n not in shared],
        0.0: [n for n in graph if kinds[n] == "X(t+1)"],
        1.0: [n for n in graph if kinds[n] == "E"],
    }
    # Each cause of a parameter stands further out than all that it acts on.
    depths = list(nx.topological_generations(graph.subgraph(shared).reverse()))
    columns |= {1.0 + _STEP * depth: nodes for depth, nodes in enumerate(depths, 1)}
    places = {
        node: (x, -(row + 0.5) / len(nodes))
        for x, nodes in columns.items()
        for row, node in enumerate(nodes)
    }
    height = float(np.clip(0.28 * max(map(len, columns.values())) + 1, 3, 30))
    ax = canvas(ax, (max(8, 6 + 2 * len(depths)), height))
    chances = nx.get_node_attributes(graph, "probability")
    boxes = {
        node: ax.text(
            *places[node],
            f"{node}  {percent(chances[node])}" if node in chances else node,
            ha="center",
            va="center",
            fontsize="small",
            parse_math=False,
            bbox={
                "boxstyle": "round",
                "facecolor": _COLOURS[kinds[node]],
                "edgecolor": "black" if unknown else "none",
                "alpha": max(chances.get(node, 1.0), _FAINTEST),
            },
        )
        for node, unknown in graph.nodes(data="unknown")
    }
    for cause, effect, chance in graph.edges(data="probability", default=1.0):
        arrow = {"arrowstyle": "-|>", "color": "0.6", "linewidth": 0.6, "shrinkA": 3, "shrinkB": 3}
        arrow["alpha"] = chance
        side = float(places[cause][0] < places[effect][0])  # of the cause's box
        ends: dict[str, Any] = {"xycoords": boxes[effect], "textcoords": boxes[cause]}
        ax.annotate("", (1 - side, 0.5), (side, 0.5), arrowprops=arrow, zorder=2, **ends)
    key = [Patch(color=_COLOURS[kind], label=word) for kind, word in _WORDS.items()]
    key.append(Patch(fill=False, label="holds an unknown"))
    ax.legend(handles=key, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, frameon=False)
    ax.set(xlim=(-1.3, 1.3 + _STEP * len(depths)), ylim=(-1, 0))
    ax.set_axis_off()
    return ax


def plot_edges(graph: nx.DiGraph, ax: Axes | None) -> Axes:
    """The adjacency matrix of the edges that have a probability."""
    edges = nx.Graph()
    for name, chance in nx.get_node_attributes(graph, "probability").items():
        edges.add_edge(*graph.nodes[name]["owner"], weight=chance)
    if not edges:
        raise InputError("No edge is in doubt. Declare one with part=sd.Maybe(sd.Spring(...)).")
    owners = dict.fromkeys(owner for _, owner in graph.nodes(data="owner"))
    nodes = [owner for owner in owners if owner in edges]
    chances = nx.to_numpy_array(edges, nodes, nonedge=np.nan)
    side = float(np.clip(0.5 * len(nodes) + 1, 3.5, 11))
    ax = canvas(ax, (side + 1, side))
    image = ax.imshow(chances, cmap="Blues", vmin=0, vmax=1)
    ax.figure.colorbar(image, ax=ax, label="probability of the edge")
    for row, column in np.argwhere(np.isfinite(chances)) if len(nodes) <= _MOST_WRITTEN else ():
        chance = chances[row, column]
        ink = "white" if chance > 0.5 else "black"
        ax.text(column, row, percent(chance), ha="center", va="center", color=ink, size="small")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_ticks(range(len(nodes)), list(map(str, nodes)), parse_math=False)
    return ax
