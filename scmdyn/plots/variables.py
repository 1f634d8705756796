"""Variables and inputs against time."""

from collections.abc import Hashable, Sequence
from textwrap import fill
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from scmdyn._plain import index_among, listed
from scmdyn.graph.mechanism import mechanism_in
from scmdyn.graph.poses import without_poses
from scmdyn.graph.scene import Scene
from scmdyn.plots.canvas import canvas
from scmdyn.plots.scenery import DASHED, INK

_MOST_DOTS = 300  # measurements. More are drawn as a line.
_MOST_PANELS = 12
_LABEL_WIDTH = 14  # characters that fit beside the lowest panel


def chosen_names(scene: Scene, wanted: Any, names: Sequence[Hashable]) -> list[Hashable]:
    if wanted is None:
        mechanism = mechanism_in(scene.graph)
        minor = mechanism.velocities if mechanism else []
        return ([name for name in names if name not in minor] or list(names))[:_MOST_PANELS]
    return [names[index_among("variable", name, names)] for name in listed("variables", wanted)]


def plot_records(
    scene: Scene, data: xr.Dataset, ax: Axes | None, wanted: Any, episode: Any
) -> Axes:
    if "episode" in data.dims:
        labels = data["episode"].values.tolist()
        data = data.isel(episode=0 if episode is None else index_among("episode", episode, labels))
    data = without_poses(scene, data)
    names = [name for name in (*scene.variables, *scene.inputs) if name in data]
    return plot_variables(chosen_names(scene, wanted, names), data, ax, "")


def plot_variables(
    names: Sequence[Hashable],
    seen: xr.Dataset,
    ax: Axes | None,
    title: str,
    median: xr.Dataset | None = None,
    band: xr.Dataset | None = None,
    level: float = 0.9,
) -> Axes:
    """Each has a panel of its own, and the first is returned. Or they all share a user's `ax`."""
    if ax is None:
        size = 7.0, min(1.2 + 1.9 * len(names), 16.0)
        _, column = plt.subplots(len(names), sharex=True, figsize=size, layout="constrained")
        panels = list(np.atleast_1d(column))
    else:
        panels = [canvas(ax, (0, 0))] * len(names)
    key: list[Any] = []
    for index, (name, panel) in enumerate(zip(names, panels, strict=True)):
        own = f"C{index}"
        if name in seen:
            record = seen[name].dropna("time")
            style: dict[str, Any] = {"linestyle": DASHED, "linewidth": 1, "alpha": 0.8}
            style = style if len(record) > _MOST_DOTS else {"linestyle": "none", "marker": "."}
            panel.plot(record["time"], record, color=INK if ax is None else own, zorder=3, **style)
            key = key or [Line2D([], [], color=INK, label="what was seen", **style)]
        if median is not None and band is not None:
            lower, upper = band[name].transpose("bound", "time").values
            panel.fill_between(band["time"], lower, upper, color=own, alpha=0.25, linewidth=0)
            panel.plot(median["time"], median[name], color=own, linewidth=2)
        if ax is None or len(names) == 1:
            panel.set_ylabel(fill(str(name), _LABEL_WIDTH), parse_math=False)
    if median is not None:
        key.append(Line2D([], [], color=INK, linewidth=2, label="forecast"))
        key.append(Patch(color=INK, alpha=0.25, linewidth=0, label=f"{100 * level:g}% band"))
    if ax is not None and len(names) > 1:
        key += [Line2D([], [], color=f"C{i}", label=str(name)) for i, name in enumerate(names)]
    legend = panels[0].legend(
        handles=key, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=5, frameon=False
    )
    legend.set_title(title)
    for text in (legend.get_title(), *legend.get_texts()):
        text.set_parse_math(False)
    panels[-1].set_xlabel("time")
    return panels[0]
