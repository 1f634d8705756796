"""From a user's Dataset to runs that are checked against the scene."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from scmdyn._errors import InputError
from scmdyn._formats import moment
from scmdyn.graph.prior import Prior
from scmdyn.graph.records import along_runs, check_positive, signals_of, warn_of_unused
from scmdyn.graph.scene import Scene
from scmdyn.graph.tracks import UNMEASURED, align, check_run, checked_time, without_routed
from scmdyn.model.clock import PLAIN, Jump, clock_jumps, repeated_frames, were_inserted
from scmdyn.model.run import Run, label
from scmdyn.model.wobble import with_centres, with_wobble
from scmdyn.physics.wall import Wall

_TRIED = 16  # draws of the prior in which a wall that is not known is tried


def runs_of(
    scene: Scene, data: xr.Dataset, rejected: dict[Hashable, str] | None = None
) -> list[Run]:
    """Each episode of `data`, checked against the scene.

    If `rejected` is given, an episode that cannot be used is put there, unless none can.
    """
    check_run(scene, data)
    if "time" not in data.coords:
        raise InputError("The run has no time coordinate. Add one with .assign_coords(time=...).")
    time = checked_time(data["time"].values, 3)
    data = data.drop_vars([name for name in data.data_vars if data[name].attrs.get(UNMEASURED)])
    if scene.tangible:
        data = data.drop_vars("roll", errors="ignore")  # which nothing sees from above
    warn_of_unused(scene, data)
    if "episode" not in along_runs(data):
        own = data["episode"].item() if "episode" in data.coords else None
        run = _checked(Run(scene.of_episode(own), time, *align(scene, data)))
        return [_as_tracked(run, data)]
    labels = data["episode"].values.tolist()
    if not labels or len(set(labels)) < len(labels):
        raise InputError(f"The episodes {labels} need distinct labels, and at least one.")
    try:
        aligned = list(zip(*align(scene, data), strict=True))
    except InputError:  # which may be one episode's fault
        aligned = []
    runs, faults = [], {}
    for index, episode in enumerate(labels):
        try:
            seen, present = aligned[index] if aligned else align(scene, data.isel(episode=index))
            run = _checked(Run(scene.of_episode(episode), time, seen, present, episode))
            runs.append(_as_tracked(run, data, episode=index))
        except InputError as error:
            faults[episode] = label(episode) + str(error)
    if faults and (rejected is None or not runs):
        raise InputError(next(iter(faults.values())))
    if rejected is not None:
        rejected.update(faults)
    return runs


def _as_tracked(run: Run, data: xr.Dataset, **place: int) -> Run:
    """With what there is to know about the tracker's clock and errors."""
    run = _with_inputs(run, data.isel(place)) if run.scene.inputs else run
    run = _with_sd(run, data.isel(place)) if "position_sd" in data and run.scene.tangible else run
    return run if run.scene.has_equations else with_wobble(with_centres(with_true_clock(run)))


def _with_inputs(run: Run, data: xr.Dataset) -> Run:
    """A frame that holds nothing is left out, as episodes with times of their own have many."""
    signals = signals_of(run.scene, data)
    used = np.isfinite(run.seen).any(axis=(1, 2)) | bool(run.scene.tangible)
    for name in signals:
        used |= np.isfinite(data[name].broadcast_like(data["time"]).values.astype(float))
    time = run.time[used]
    for name, signal in signals.items():
        for lacking in time[~signal.known(time)][:1]:
            raise InputError(
                f"The input {name!r} has no value at t = {moment(lacking)}, nor on both sides of "
                "it. Fill it in, or cut the run to where it was recorded."
            )
    scene = replace(run.scene, signals=signals)
    return replace(run, scene=scene, time=time, seen=run.seen[used], present=run.present[used])


def _with_sd(run: Run, data: xr.Dataset) -> Run:
    given, position = data["position_sd"], data["position"]
    if given.dtype.kind not in "iuf" or set(given.dims) - set(position.dims):
        raise InputError("position_sd must hold numbers over some of position's dimensions.")
    given = given.broadcast_like(position).where(np.isfinite(given))
    as_tracks = without_routed(run.scene, given.to_dataset(name="position"))
    sd = align(run.scene, as_tracks)[0][..., run.scene.position]
    measured = np.isfinite(run.seen[..., run.scene.position])
    for frame, body, _ in np.argwhere(measured & ~(sd > 0)):
        raise InputError(
            f"The position_sd of body {run.scene.bodies[body]!r} in frame {frame} is not a finite "
            "number above zero. Give one wherever there is a position, or drop position_sd."
        )
    return replace(run, position_sd=np.where(measured, sd, np.nan))


def _checked(run: Run) -> Run:
    check_positive(run.scene, run.time, run.seen)
    if not run.scene.tangible:
        if not np.isfinite(run.seen).any():
            raise InputError("No variable has a value in any frame. Give some measurements.")
        return run
    located: Any = np.isfinite(run.seen[..., run.scene.position]).all(axis=-1)
    if located.any(axis=1).sum() < 3:
        raise InputError("Fewer than three frames hold a position. Give at least three.")
    for index, body in enumerate(run.scene.tangible):
        visits = run.visits[:, index]
        if visits.any() and not located[:, index].any():
            raise InputError(
                f"Body {body!r} is not seen in any frame. Add its track, or mark it as absent "
                "with present=False, or remove its node."
            )
        for unseen in np.setdiff1d(visits[visits > 0], visits[located[:, index]]):
            raise InputError(
                f"Body {body!r} enters the scene at t = {moment(run.time[visits == unseen][0])} "
                "and is not seen while it stays. Mark it as absent there, with present=False."
            )
    _check_walls(run)
    return run


def _check_walls(run: Run) -> None:
    scene, prior = run.scene, Prior(run.scene)
    walls = {placement.ends[0]: placement.roles for placement in scene.placed(Wall)}
    values = prior.sample(_TRIED, np.random.default_rng(0)) if walls else np.zeros((0, 0))
    for wall, roles in walls.items():
        bodies = [contact.ends[0] for contact in scene.contacts if contact.ends[1] == wall]
        normal, point = values[:, roles["normal"]], values[:, roles["place"]]
        heights = run.seen[:, bodies, scene.position] @ normal.T - np.sum(point * normal, axis=1)
        beyond = (heights < -run.radius * np.linalg.norm(normal, axis=1)).all(axis=-1).sum(axis=0)
        for index in np.flatnonzero(beyond > np.isfinite(heights[..., 0]).sum(axis=0) / 2):
            raise InputError(
                f"Body {scene.bodies[bodies[index]]!r} lies beyond the wall {scene.nodes[wall]!r} "
                "in most frames. Check that the data and the graph have the same origin and units, "
                "and that no axis points the other way, as y does in a picture. scm.plot(data) "
                "shows both."
            )


def with_true_clock(run: Run) -> Run:
    """Without the frames that a video repeated, and with a `lag` for those it plainly dropped."""
    position = run.seen[..., run.scene.position] / run.noise_guess("position")
    repeated = repeated_frames(position)
    if repeated.any():
        seen = np.where(repeated[:, None, None], np.nan, run.seen)
        run = replace(run, seen=seen, repeats=int(repeated.sum()))
        position = run.seen[..., run.scene.position] / run.noise_guess("position")
        if not run.scene.routes and were_inserted(run.time, position, repeated):
            # The frames that are left were taken at an even rate, over the same whole time.
            kept = np.flatnonzero(~repeated)
            taken = np.interp(np.linspace(0, kept[-1], len(kept)), np.arange(len(seen)), run.time)
            run = replace(run, lag=np.interp(run.time, run.time[kept], taken - run.time[kept]))
    return with_jumps(run, dropped_frames(run, PLAIN))


def dropped_frames(run: Run, least: float) -> list[Jump]:
    """The gaps that the run's clock still lacks frames in, by at least that many sds."""
    if run.scene.routes or run.scene.has_equations:  # which keep to the data's clock
        return []
    position = run.seen[..., run.scene.position] / run.noise_guess("position")
    return clock_jumps(run.taken(run.time), position, least)


def with_jumps(run: Run, jumps: Iterable[Jump]) -> Run:
    for jump in jumps:
        lag = np.zeros(len(run.time)) if run.lag is None else run.lag.copy()
        lag[jump.frame :] += jump.frames * run.frame_time
        run = replace(run, lag=lag)
    return run
