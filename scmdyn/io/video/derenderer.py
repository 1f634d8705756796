"""Turns a video of a simulated scene back into a run."""

import warnings
from collections.abc import Mapping
from dataclasses import asdict
from os import PathLike
from typing import Any, Self

import numpy as np
import torch
import xarray as xr
from numpy.typing import ArrayLike

from scmdyn._arguments import checked_count, seed_sequence
from scmdyn._arrays import Array
from scmdyn._errors import InferenceWarning, InputError
from scmdyn._plain import plain
from scmdyn.encoders.network import one_thread
from scmdyn.graph.flatten import checked_number
from scmdyn.io.arrays import elapsed, trajectory
from scmdyn.io.video.camera import Camera, cast_of
from scmdyn.io.video.files import read_video
from scmdyn.io.video.network import Network, blank_network, planes_of, sightings
from scmdyn.io.video.studio import Studio
from scmdyn.io.video.training import located, train
from scmdyn.parameters.domains import POSITIVE
from scmdyn.saving.files import write_record
from scmdyn.scm import SCM

_LEAST_SEEN = 0.05  # the share of the frames in which a body that is present shows
_OTHER_FOOTAGE = "Other footage goes through a tracker and sd.read_tracks."
_STRANGE = 15.0  # grey levels by which most of a frame may differ from the training frames' scenery


class Derenderer:
    """A small CNN that reads videos of one kind of scene, as one `Camera` films it.

    >>> runs = scm.simulate(time, episodes=500)
    >>> derenderer = Derenderer(Camera.around(scm, runs)).fit(scm, runs)
    >>> scm.abduct(derenderer.read("run.mp4"))
    """

    def __init__(self, camera: Camera) -> None:
        if not isinstance(camera, Camera):
            raise InputError("A Derenderer needs a camera, such as sd.Camera.around(scm, runs).")
        self._camera = camera
        self._network: Network | None = None
        self._settings: dict[str, Any] = {}
        self._scenery = np.zeros(0, np.uint8)

    @property
    def camera(self) -> Camera:
        return self._camera

    def fit(
        self, scm: SCM, runs: xr.Dataset, *, steps: int = 2000, seed: int | None = None
    ) -> Self:
        """Render frames of simulated `runs` and train afresh on them, in place."""
        count, rng = checked_count("steps", steps), np.random.default_rng(seed_sequence(seed))
        studio = Studio(cast_of(scm, runs), self._camera._lens)
        # The codec spends its bits by the second. Runs on another clock count as usual video.
        time = runs["time"].values
        step = float(np.median(np.diff(elapsed(time, time[0])))) if len(time) > 1 else 0.0
        fps = 1 / step if 1e-3 <= step <= 10 else 25.0
        self._network, settings = train(studio, count, fps, rng)
        self._settings = settings | {
            "bodies": list(studio.cast.scene.bodies),
            "axes": studio.cast.scene.axes,
        }
        self._scenery = studio.frame(0, 0, drawn=False)[0]
        return self

    def read(
        self, video: str | PathLike[str] | ArrayLike, *, fps: float | None = None
    ) -> xr.Dataset:
        """A run with `position`, `position_sd` and `present`, from a file or from frames.

        Frames are as `Camera.render` gives them, and need `fps`. For a file it overrides the
        file's own rate. A body that is hidden or out of view is NaN, and one that shows in under
        5% of the frames is not present.
        """
        network, settings, lens = self._ready, self._settings, self._camera._lens
        name = str(video) if isinstance(video, str | PathLike) else "The video"
        frames, time = self._frames(video, fps)
        with one_thread():
            planes = torch.cat(
                [planes_of(frames[at : at + 32]) for at in range(0, len(frames), 32)]
            )
            chance, measured, doubt = sightings(network, planes)
        present, axes = np.mean(chance > 0.5, axis=0) >= _LEAST_SEEN, settings["axes"]
        if not present.any():
            raise InputError(
                f"{name} shows none of the bodies that were trained on. {_OTHER_FOOTAGE}"
            )
        if np.median(np.abs(frames[0].astype(int) - self._scenery)) > _STRANGE:
            warnings.warn(
                f"{name} does not look like the training frames, so its positions cannot be "
                f"trusted. {_OTHER_FOOTAGE}",
                InferenceWarning,
                stacklevel=2,
            )
        coding = settings.get("coding", 0.0) if isinstance(video, str | PathLike) else 0.0
        error = np.hypot(settings["error"], coding) * np.exp(doubt)
        position, sd = (
            np.where(((chance > 0.5) & present)[..., None], each[..., :axes], np.nan)
            for each in (located(lens, measured, settings["level"], axes), error)
        )
        run = trajectory(
            position, time, present=np.tile(present, (len(time), 1)), bodies=settings["bodies"]
        )
        return run.assign(position_sd=(run["position"].dims, sd))

    def save(self, path: str | PathLike[str]) -> None:
        """Write the trained network and the camera to one file, for `sd.load`."""
        write_record(path, "Derenderer", self._stored())

    def __repr__(self) -> str:
        if self._network is None:
            return "Derenderer(not fitted)"
        held = self._settings["held_out"]
        return (
            f"Derenderer({self._network.bodies} bodies; in held-out frames {held['found']:.1%} "
            f"found, {held['imagined']:.1%} imagined, median error {held['median_error']:.2g})"
        )

    def _stored(self) -> dict[str, Any]:
        """Settings that can be written as JSON, and arrays: all that `_restored` needs."""
        weights = {name: each.numpy().copy() for name, each in self._ready.state_dict().items()}
        return {
            "settings": self._settings | {"camera": asdict(self._camera)},
            "arrays": weights | {"scenery": self._scenery},
        }

    @classmethod
    def _restored(cls, settings: Mapping[str, Any], arrays: Mapping[str, Array]) -> Self:
        try:
            found, weights = cls(Camera(**settings["camera"])), dict(arrays)
            found._settings, found._scenery = dict(settings), weights.pop("scenery")
            found._network = blank_network(len(settings["bodies"]), settings["crop"])
            found._network.load_state_dict({k: torch.tensor(each) for k, each in weights.items()})
        except (KeyError, TypeError, RuntimeError) as error:
            raise InputError(
                "The stored Derenderer does not fit this version of scmdyn. Fit it again."
            ) from error
        return found

    @property
    def _ready(self) -> Network:
        if self._network is None:
            raise InputError("The Derenderer is not trained. Call .fit(scm, runs) first.")
        return self._network

    def _frames(self, video: Any, fps: float | None) -> tuple[Array, Array]:
        pixels, rate = (
            self._camera.pixels,
            None if fps is None else checked_number(fps, POSITIVE, "fps"),
        )
        if isinstance(video, str | PathLike):
            frames, time = read_video(video, pixels)
        else:
            frames, time = np.ascontiguousarray(plain(video)), np.array([np.nan])
        if frames.shape[1:] != (pixels, pixels, 3) or frames.dtype != np.uint8 or not len(frames):
            raise InputError(
                f"Frames must be uint8 of the shape (time, {pixels}, {pixels}, 3), as "
                f"camera.render gives them, not {frames.dtype} of the shape {frames.shape}."
            )
        if rate is None and np.isnan(time).any():
            raise InputError("These frames do not say when they were taken. Give fps=.")
        return frames, time if rate is None else np.arange(len(frames)) / rate
