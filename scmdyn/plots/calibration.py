"""A calibration as a picture."""

import xarray as xr
from matplotlib.axes import Axes
from scipy.stats import binom

from scmdyn.plots.canvas import canvas
from scmdyn.plots.scenery import FAINT, INK

_MOST_NAMED = 8


def plot_calibration(inside: xr.Dataset, ax: Axes | None) -> Axes:
    """`inside` says, for each `level`, whether each truth lay within that interval."""
    ax = canvas(ax, (5.4, 5.2))
    level, scenes = inside["level"].values, inside.sizes["scene"]
    low, high = binom.interval(0.99, scenes, level)
    ax.fill_between(level, low / scenes, high / scenes, color=FAINT, label="chance (99%)")
    for name, shares in inside["parameters"].mean("scene").to_pandas().iterrows():
        named = inside.sizes["parameter"] <= _MOST_NAMED
        ax.plot(level, shares, linewidth=1, label=name if named else None)
    forecast = inside["forecast"].mean(("scene", "time", "body", "axis"))
    ax.plot(level, forecast, color=INK, linewidth=2.5, label="forecast")
    ax.text(0.97, 0.03, "too narrow", ha="right", color="0.5")
    ax.set(xlim=(0, 1), ylim=(0, 1), aspect="equal", title=f"Calibration on {scenes} scenes")
    ax.set(xlabel="level of the interval", ylabel="share of truths inside it")
    for text in ax.legend(frameon=False, fontsize="small", loc="upper left").get_texts():
        text.set_parse_math(False)
    return ax
