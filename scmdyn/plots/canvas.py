"""The axes that a picture is drawn on."""

from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

from scmdyn._errors import InputError


def canvas(ax: Any, size: tuple[float, float], *, solid: bool = False) -> Axes:
    """The user's `ax`, or new axes in a figure of that `size`. A `solid` picture has three."""
    if ax is None:
        projection = {"projection": "3d"} if solid else {}
        return plt.subplots(figsize=size, layout="constrained", subplot_kw=projection)[1]
    if not isinstance(ax, Axes):
        raise InputError(
            f"ax must be one of matplotlib's Axes, not this {type(ax).__name__}. To write a file, "
            'use .plot().figure.savefig("plot.png"), or .animate().save("film.gif").'
        )
    if solid and ax.name != "3d":
        raise InputError(
            'A picture in three axes needs plt.subplot(projection="3d"). For flat axes, pick two: '
            'axes=("x", "z").'
        )
    if not solid and ax.name == "3d":
        raise InputError("This picture is flat, and ax has three dimensions. Use plt.subplot().")
    return ax
