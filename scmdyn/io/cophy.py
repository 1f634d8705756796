"""Scenes of the CoPhy benchmark, from their folders of states."""

import re
from os import PathLike
from pathlib import Path

import numpy as np
import xarray as xr

from scmdyn._arguments import checked_flag
from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn.graph.flatten import checked_number
from scmdyn.graph.rotations import not_unit
from scmdyn.io.arrays import trajectory
from scmdyn.parameters.domains import POSITIVE

_RUNS = ("ab", "cd")
_RATES = {30: 5.0, 75: 25.0, 150: 25.0}  # by the number of frames, in the published generators
_LEVEL = 0.25  # the share of its height by which a ball of the planar task may hop


def read_cophy(
    folder: str | PathLike[str], *, fps: float | None = None, planar: bool | None = None
) -> tuple[xr.Dataset, xr.Dataset]:
    """The factual and the counterfactual run of one scene, or of a folder of them as episodes.

    A scene has `ab/states.npy` and `cd/states.npy`. Its bodies are `0 … n-1`: the slots that hold
    an object, in order, which the coordinate `slot` lists. The files that hold the true
    confounders are not read.

    `fps` defaults to 5 for 30 frames, and to 25 for 75 or 150. A `planar` scene keeps x and y
    only; by default that is one in which all objects stay at one height, as the balls do.
    """
    if not isinstance(folder, str | PathLike) or not Path(folder).is_dir():
        raise InputError(f"{folder} is not a folder. Give a CoPhy scene, or a folder of them.")
    planar = None if planar is None else checked_flag("planar", planar)
    single = _is_scene(Path(folder))
    paths = [Path(folder)] if single else _scenes_in(Path(folder))
    scenes = [_scene(path) for path in paths]
    frames = int(np.bincount([states.shape[1] for states, _ in scenes]).argmax())
    bodies = max(len(slots) for _, slots in scenes)
    states, slots = np.zeros((2, len(paths), frames, bodies, 13)), np.full((len(paths), bodies), -1)
    for index, (own, used) in enumerate(scenes):
        if own.shape[1] != frames:
            raise InputError(
                f"{paths[index]} has {own.shape[1]} frames, and most scenes have {frames}. "
                "Replace it, or read it by itself."
            )
        states[:, index, :, : len(used)], slots[index, : len(used)] = own, used
    if fps is None and frames not in _RATES:
        raise InputError(f"{folder} has {frames} frames, as no CoPhy task does. Give fps=.")
    rate = _RATES[frames] if fps is None else checked_number(fps, POSITIVE, "fps")
    present = np.asarray(states.any(axis=-1))
    states[~present] = np.nan
    if planar is None:  # a forecast may know all of the first run and one frame of the second
        heights = states[0, ..., 2][present[0]]
        planar = bodies > 1 and bool(np.ptp(heights) < _LEVEL * heights.mean())
    runs = [
        _labelled(*each, np.arange(frames) / rate, planar).assign_coords(
            episode=[path.name for path in paths], slot=(("episode", "body"), slots)
        )
        for each in zip(states, present, strict=True)
    ]
    factual, counterfactual = (run.isel(episode=0, drop=True) if single else run for run in runs)
    return factual, counterfactual


def _is_scene(folder: Path) -> bool:
    return any((folder / run).is_dir() for run in _RUNS)


def _scenes_in(folder: Path) -> list[Path]:
    paths = [path for path in folder.iterdir() if path.is_dir() and not path.name.startswith(".")]
    if not any(map(_is_scene, paths)):
        raise InputError(
            f"{folder} holds no CoPhy scene. Give a folder that has ab/states.npy and "
            "cd/states.npy, or a folder of such folders."
        )
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), path.name))


def _scene(folder: Path) -> tuple[Array, Array]:
    """`states[run, frame, body, 13]`, and each body's slot."""
    files = [folder / run / "states.npy" for run in _RUNS]
    first, second = map(_states, files)
    if first.shape != second.shape:
        raise InputError(
            f"{files[0]} has the shape {first.shape} and {files[1]} has {second.shape}. "
            "One is cut short or from another scene. Replace it."
        )
    slots = np.flatnonzero(first.any(axis=(0, 2)) | second[0].any(axis=1))
    if not first.any():
        raise InputError(f"{files[0]} is all zeros, so it holds no object. Replace it.")
    return np.stack([first, second])[:, :, slots], slots


def _states(file: Path) -> Array:
    if not file.is_file():
        raise InputError(f"{file} is missing. A scene needs ab/states.npy and cd/states.npy.")
    try:  # a mapped file is checked against its header before any memory is taken
        states = np.array(np.lib.format.open_memmap(file, mode="r"), float)
    except (ValueError, OSError, EOFError, TypeError) as error:
        raise InputError(
            f"{file} is cut short or is not an array of numbers ({error}). Replace it."
        ) from error
    if states.ndim != 3 or states.shape[2] != 13 or not states.size:
        raise InputError(f"{file} has the shape {states.shape}, but needs (frame, object, 13).")
    wrong = np.isinf(states).any(axis=-1) | (states.any(axis=-1) & not_unit(states[..., 3:7]))
    if wrong.any():
        frame, slot = np.argwhere(wrong)[0]
        raise InputError(
            f"In {file}, object {slot} has an infinite value or a quaternion that is not of unit "
            f"length in frame {frame}. Each row must be position, (x, y, z, w), velocity and "
            "angular velocity, or all zeros."
        )
    return states


def _labelled(states: Array, present: Array, time: Array, planar: bool) -> xr.Dataset:
    if planar:
        return trajectory(states[..., :2], time, velocity=states[..., 7:9], present=present)
    return trajectory(
        states[..., :3],
        time,
        orientation=states[..., [6, 3, 4, 5]],
        velocity=states[..., 7:10],
        angular_velocity=states[..., 10:],
        present=present,
    )
