"""An attribution as pictures: the ranking, and one variable's curve."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from scmdyn._formats import figure
from scmdyn.plots.canvas import canvas
from scmdyn.plots.scenery import DASHED, INK, colour


def plot_ranking(ranking: pd.DataFrame, title: str, ax: Axes | None) -> Axes:
    ax = canvas(ax, (6.0, 1.3 + 0.27 * len(ranking)))
    rows = -np.arange(len(ranking))
    ax.barh(rows, ranking["strength"], color=colour(0), alpha=0.6)
    ax.hlines(rows, ranking["lower"], ranking["upper"], color=INK, linewidth=1.2)
    ax.set_yticks(rows, ranking.index, parse_math=False)
    ax.set(xlabel="mean size of the causal effect, with its 90% interval", xlim=(0, None))
    ax.set_title(f"What matters for: {title}", parse_math=False)
    return ax


def plot_curve(curve: xr.Dataset, title: str, ax: Axes | None) -> Axes:
    ax = canvas(ax, (6.0, 3.8))
    value, own = curve["value"], colour(0)
    ax.plot(value, curve["effect"], color=own, marker="o", markersize=4, label="average effect")
    band = curve["lower"], curve["upper"]
    ax.fill_between(value, *band, color=own, alpha=0.25, linewidth=0, label="90% band")
    ax.axhline(0, color=INK, linewidth=1, label=f"baseline, {figure(float(curve['baseline']))}")
    ax.axvline(float(curve["factual"]), color=INK, linestyle=DASHED, linewidth=1, label="as it was")
    ax.set_xlabel(curve["variable"].item(), parse_math=False)
    ax.set_ylabel("outcome less the baseline")
    ax.set_title(f"Effect on: {title}", parse_math=False)
    ax.legend(frameon=False, fontsize="small")
    return ax
