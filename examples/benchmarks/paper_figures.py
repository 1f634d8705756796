"""Draws the equivalents of the forecasting paper's Figures 6 to 11."""

import matplotlib.pyplot as plt
import numpy as np
from paper_data import SYSTEMS

TYPES = {1: "Type I (new initial states)", 2: "Type II (a changed mass)", 3: "Type III (a removal)"}
SCORES = {"rmse": "RMSE", "mape": "MAPE, entry by entry", "ratio": "MAPE, as a ratio of norms"}
STYLES = {
    "g = h′ − h": ("#0072B2", "-"),
    "g a network": ("#56B4E9", "--"),
    "no g": ("#009E73", "-."),
    "CLNNwC": ("#D55E00", "-"),
    "MLP-CLNN": ("#E69F00", "-"),
    "IN-CP-SP": ("#CC79A7", "-"),
    "true values": ("black", ":"),
    "first frame held": ("grey", ":"),
}


def draw(found, folder):
    """`found[case]` holds each score over `[method, episode, step]`."""
    for kind, title in TYPES.items():
        for number, panel, words in [
            (5 + kind, over_time, "errors over time"),
            (8 + kind, means, "mean errors over 10 steps (dark) and 50 (pale)"),
        ]:
            figure, grid = plt.subplots(2, 3, figsize=(13, 7.5), layout="constrained")
            for row, (name, system) in zip(grid, SYSTEMS.items(), strict=True):
                for axes, (score, label) in zip(row, SCORES.items(), strict=True):
                    panel(axes, found[f"{name}_type{kind}"][score].mean("episode", skipna=False))
                    axes.set_title(f"{system.capitalize()}: {label}", fontsize=11)
            if panel is over_time:
                handles = grid[0, 0].get_legend_handles_labels()
                figure.legend(*handles, loc="outside lower center", ncols=4, frameon=False)
            figure.suptitle(f"{title}: {words}")
            figure.savefig(folder / f"paper_figure_{number}.png", dpi=100)
            plt.close(figure)


def label_of(method):
    return f"Algorithm 1, {method}" if "g" in method.split() else method


def over_time(axes, errors):
    for method, (colour, line) in STYLES.items():
        own = errors.loc[{"method": method}]
        axes.semilogy(own.step, own, line, color=colour, label=label_of(method))
    axes.set_xlabel("step of 0.01 s")
    axes.grid(alpha=0.25)


def means(axes, errors):
    errors, places = errors.loc[{"method": list(STYLES)}], np.arange(len(STYLES))
    colours = [colour for colour, _ in STYLES.values()]
    for steps, offset, alpha in [(10, -0.2, 1.0), (50, 0.2, 0.45)]:
        mean = errors.sel(step=slice(steps)).mean("step", skipna=False)
        bars = axes.barh(places + offset, mean, 0.4, color=colours, alpha=alpha, log=True)
        axes.bar_label(bars, fmt="%.2g", fontsize=8, padding=2)
    first = axes.get_subplotspec().is_first_col()
    axes.set_yticks(places, [label_of(method) if first else "" for method in STYLES])
    axes.margins(x=0.15)
    axes.invert_yaxis()
