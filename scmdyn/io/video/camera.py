"""A camera that turns runs into frames."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from operator import length_hint
from os import PathLike

import numpy as np
import xarray as xr

from scmdyn._arguments import check_room, checked_count
from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn._plain import components
from scmdyn.graph.flatten import checked_number
from scmdyn.graph.scene import AXIS_NAMES
from scmdyn.graph.tracks import checked_time
from scmdyn.io.arrays import elapsed
from scmdyn.io.video.files import write_video
from scmdyn.io.video.lens import Lens, in_space
from scmdyn.io.video.studio import Cast, Studio
from scmdyn.parameters.domains import POSITIVE, REAL
from scmdyn.scm import SCM

_OUTSIDE = 0.002  # the share of positions that `around` may leave out on each side
_UNEVEN = 1e-3  # the share of a step by which the steps of a video may differ
_FINEST = 2e-6  # seconds, by which rounding alone makes them differ on a Unix clock


@dataclass(frozen=True)
class Camera:
    """A fixed pinhole camera, whose square view is `width` across where it meets `centre`.

    It stands `elevation` degrees above the x-y plane, and `azimuth` degrees anticlockwise from the
    x axis. By default it looks straight down, with x to the right. Each body has its own colour.
    """

    centre: Sequence[float]
    width: float
    _: KW_ONLY
    azimuth: float = -90.0
    elevation: float = 90.0
    pixels: int = 128

    def __post_init__(self) -> None:
        axes = AXIS_NAMES[: length_hint(self.centre)]
        centre = components(self.centre, axes, "centre")
        if isinstance(centre, str) or not 0 < len(axes) == length_hint(centre):
            raise InputError(f"centre must be a point in one to three axes, not {self.centre!r}.")
        checked = {
            "centre": tuple(checked_number(x, REAL, "centre") for x in centre),
            "width": checked_number(self.width, POSITIVE, "width"),
            "azimuth": checked_number(self.azimuth, REAL, "azimuth"),
            "elevation": checked_number(self.elevation, REAL, "elevation"),
            "pixels": checked_count("pixels", self.pixels),
        }
        if self.pixels % 4 or not 32 <= self.pixels <= 2048:
            raise InputError(f"pixels must be a multiple of 4 from 32 to 2048, not {self.pixels}.")
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    @classmethod
    def around(cls, scm: SCM, runs: xr.Dataset, *, pixels: int = 128) -> "Camera":
        """A camera that sees nearly all of `runs`: from above, or in three axes from an angle."""
        cast = cast_of(scm, runs)
        azimuth, elevation = (-60.0, 35.0) if cast.scene.axes == 3 else (-90.0, 90.0)
        lens = Lens(np.zeros(3), 1.0, azimuth, elevation, pixels)
        axes = np.array([lens.right, lens.down, lens.forward])
        low, high = np.quantile(
            cast.position[cast.drawn] @ axes.T, [_OUTSIDE, 1 - _OUTSIDE], axis=0
        )
        width = 1.05 * ((high - low)[:2].max() + 2 * cast.reach.max())
        return cls(
            ((low + high) / 2 @ axes).round(12),
            width,
            azimuth=azimuth,
            elevation=elevation,
            pixels=pixels,
        )

    def render(self, scm: SCM, run: xr.Dataset) -> Array:
        """The frames of one run, as bytes `[time, row, column, (red, green, blue)]`."""
        if isinstance(run, xr.Dataset) and "time" not in run.dims:
            run = run.expand_dims("time")
        studio = Studio(cast_of(scm, run), self._lens)
        runs, frames = studio.cast.drawn.shape[:2]
        if runs > 1:
            raise InputError("A video shows one run. Pick one with .isel(episode=0).")
        check_room(3 * frames * self.pixels**2, "Render fewer frames or pixels.")
        return np.array([studio.frame(0, time)[0] for time in range(frames)])

    def film(self, scm: SCM, run: xr.Dataset, path: str | PathLike[str]) -> None:
        """Write `render`'s frames as an H.264 video, with a unit of the run's time as a second."""
        frames = self.render(scm, run)
        time = checked_time(np.atleast_1d(run["time"]), 2)
        steps = np.diff(elapsed(time, time[0]))
        if np.ptp(steps) > _UNEVEN * steps.mean() + _FINEST:
            raise InputError("A video needs evenly spaced frames. Simulate the run at such times.")
        write_video(path, frames, self.pixels, 1 / steps.mean())

    @property
    def _lens(self) -> Lens:
        return Lens(
            in_space(np.array(self.centre)), self.width, self.azimuth, self.elevation, self.pixels
        )


def cast_of(scm: SCM, runs: xr.Dataset) -> Cast:
    if not isinstance(scm, SCM):
        raise InputError(
            f"scm must be an sd.SCM, which holds the shapes, not this {type(scm).__name__}."
        )
    return Cast(scm._scene_of(runs), runs)
