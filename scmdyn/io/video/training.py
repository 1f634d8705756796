"""Trains the CNN on rendered frames, and sizes its errors on frames of runs that were held out."""

from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor
from torch.nn import functional
from tqdm.auto import tqdm

from scmdyn._arguments import check_room
from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn.encoders.network import one_thread, randomise
from scmdyn.io.video.files import recoded
from scmdyn.io.video.lens import Lens
from scmdyn.io.video.network import CELL, Network, blank_network, planes_of, sightings
from scmdyn.io.video.studio import Studio
from scmdyn.learning.optimiser import Optimiser

_RATE = 0.005
_CROPS, _SEARCHES = 96, 8  # in a step
_FRAMES_A_STEP, _MOST_FRAMES, _HELD_OUT = 4, 10_000, 300
_LEAST_RUNS = 10
_CLIPS, _CLIP = 8, 30  # held-out runs that go through the codec, and the frames of each
_DROPPED = 0.1  # the share of bodies that are left out of a frame, to teach absence
_VISIBLE = 0.15  # of the area of the largest ball that fits in a body
_JITTER = 1.2  # pixels: the sd of a crop's centre about the body's


class _Lessons(NamedTuple):
    planes: Tensor
    position: Array  # [frame, body, 3]
    visible: Array


def train(
    studio: Studio, steps: int, fps: float, rng: np.random.Generator
) -> tuple[Network, dict[str, Any]]:
    cast, lens = studio.cast, studio.lens
    runs, count = rng.permutation(len(cast.position)), min(_FRAMES_A_STEP * steps, _MOST_FRAMES)
    if len(runs) < _LEAST_RUNS:
        raise InputError(
            f"fit needs {_LEAST_RUNS} runs or more over episode, and hundreds are better. Make "
            "them with scm.simulate(time, episodes=500)."
        )
    check_room(2 * count * lens.pixels**2, "Give the camera fewer pixels.")
    held, used = np.split(runs, [len(runs) // 10])
    checks = _lessons(studio, held, min(_HELD_OUT, count), rng)
    if checks.visible.mean() < 0.1:
        raise InputError(
            "The camera hardly sees the bodies of these runs, or they span too few pixels. Aim it "
            "with sd.Camera.around(scm, runs), or give it more pixels."
        )
    lessons = _lessons(studio, used, count, rng)
    scale = float(lens.project(lens.centre)[1])
    network = blank_network(len(cast.shapes), int(np.clip(cast.reach.max() * scale + 4, 8, 32)))
    randomise(network, rng, gain=3**0.5, silent=("verdict", "doubt"))
    # The network's levels are in reaches of a body, and its errors in pixels.
    units = {"level": float(np.median(cast.reach)), "error": 1 / scale}
    finding = Optimiser(network.finder, 4 * _RATE, steps)
    measuring = Optimiser(torch.nn.ModuleList(list(network.children())[1:]), _RATE, steps)
    with one_thread():
        for _ in tqdm(range(steps), desc="Training", delay=2, disable=None, leave=False):
            finding.step(_search_loss(network, studio, lessons, rng))
            measuring.step(_measuring_loss(network, studio, lessons, units, rng))
        chance, measured, doubt = sightings(network, checks.planes)
    both, axes = (chance > 0.5) & checks.visible, cast.scene.axes
    if not both.any():
        raise InputError(f"After {steps} steps the network finds no body. Give it more steps.")
    errors = np.abs(located(lens, measured, units["level"], axes) - checks.position)[both][:, :axes]
    units["error"] = _factor(errors, doubt[both])
    if find_spec("av"):
        units["coding"] = _coding_error(network, studio, held, units["level"], fps, rng)
    held_out = {
        "found": float(both.sum() / checks.visible.sum()),
        "imagined": float(np.mean((chance > 0.5) & np.isnan(checks.position[..., 0]))),
        "median_error": float(np.median(np.linalg.norm(errors, axis=1))),
    }
    return network, {"crop": network.crop, "held_out": held_out} | {
        k: float(v) for k, v in units.items()
    }


def located(lens: Lens, measured: Array, unit: float, axes: int) -> Array:
    """Positions `[..., 3]` from what the network `measured`, whose levels have that `unit`."""
    level = measured[..., 2] * unit if axes == 3 else lens.level(np.zeros(3))
    return lens.locate(measured[..., :2], level)


def _factor(errors: Array, doubt: Array) -> float:
    """The factor on the network's own errors with which 90% of `errors` lie within 1.64 sd."""
    return float(np.quantile(errors / np.exp(doubt[:, : errors.shape[1]]), 0.9) / ndtri(0.95))


def _coding_error(
    network: Network, studio: Studio, runs: Array, unit: float, fps: float, rng: np.random.Generator
) -> float:
    """The same factor, for how far the positions move when clips of `runs` are compressed."""
    frames, axes = studio.cast.position.shape[1], studio.cast.scene.axes
    length, moves, doubts = min(_CLIP, frames), [], []
    for run in rng.choice(runs, _CLIPS):
        times = rng.integers(frames - length + 1) + np.arange(length)
        clip = np.array([studio.frame(run, time)[0] for time in times])
        with one_thread():
            fresh, coded = (sightings(network, planes_of(x)) for x in (clip, recoded(clip, fps)))
        before, after = (located(studio.lens, said[1], unit, axes) for said in (fresh, coded))
        both = (fresh[0] > 0.5) & (coded[0] > 0.5)
        moves.append(np.abs(after - before)[both][:, :axes])
        doubts.append(coded[2][both])
    return _factor(np.vstack(moves), np.vstack(doubts)) if sum(map(len, moves)) else 0.0


def _lessons(studio: Studio, runs: Array, count: int, rng: np.random.Generator) -> _Lessons:
    cast, lens = studio.cast, studio.lens
    run, time = rng.choice(runs, count), rng.integers(cast.position.shape[1], size=count)
    drawn = cast.drawn[run, time] & (rng.random((count, len(cast.shapes))) > _DROPPED)
    planes, areas = list[Tensor](), list[Array]()
    for some in np.array_split(np.arange(count), -(-count // 16)):
        frames, shown = zip(*(studio.frame(run[i], time[i], drawn[i]) for i in some), strict=True)
        planes.append(planes_of(np.array(frames)))
        areas += shown
    position = np.where(drawn[..., None], cast.position[run, time], np.nan)
    places, scale = lens.project(position)
    visible = np.array(areas) > np.maximum(
        _VISIBLE * np.pi * (cast.halves[run].min(axis=-1) * scale) ** 2, 2
    )
    return _Lessons(
        torch.cat(planes), position, visible & ((places >= 0) & (places < lens.pixels)).all(axis=-1)
    )


def _search_loss(
    network: Network, studio: Studio, lessons: _Lessons, rng: np.random.Generator
) -> Tensor:
    frame, body = rng.integers(lessons.visible.shape, size=(_SEARCHES, 2)).T
    cells = studio.lens.pixels // CELL
    cell = (studio.lens.project(lessons.position[frame, body])[0] // CELL) @ [1, cells]
    cell = np.where(lessons.visible[frame, body], cell, cells**2).astype(np.int64)
    logits = network.find(lessons.planes[frame], torch.tensor(body))
    return functional.cross_entropy(logits, torch.from_numpy(cell))


def _measuring_loss(
    network: Network,
    studio: Studio,
    lessons: _Lessons,
    units: dict[str, float],
    rng: np.random.Generator,
) -> Tensor:
    lens, axes = studio.lens, studio.cast.scene.axes
    frame, body = rng.choice(np.argwhere(lessons.visible), _CROPS).T
    position = lessons.position[frame, body]
    places = lens.project(position)[0]
    near = places + _JITTER * rng.standard_t(4, places.shape).clip(-5, 5)
    measured, doubt = network.measure(lessons.planes, *map(torch.tensor, (frame, body, near)))
    true = np.column_stack([places, lens.level(position) / units["level"]])
    weights = torch.tensor([1.0, 1.0, 0.5 * units["level"] / units["error"] * (axes == 3)])
    said = located(lens, measured.detach().double().numpy(), units["level"], axes)
    errors = torch.tensor(np.abs(said - position) / units["error"])
    honesty = (doubt + (errors + 1e-3) * (-doubt).exp())[:, :axes].mean()  # a Laplace likelihood
    return ((measured - torch.tensor(true)).abs() * weights).mean() + 0.02 * honesty
