"""The engine of mechanisms, as Python sees it."""

import warnings
from copy import copy
from operator import attrgetter
from typing import Any, NamedTuple

import mujoco
import numpy as np

from scmdyn._arrays import Array
from scmdyn._errors import InferenceWarning
from scmdyn._threads import in_threads, thread_count
from scmdyn.engines.equations.code import Feed
from scmdyn.engines.interface import IMPACT, Disturbance, Motion
from scmdyn.engines.mjcf.model import model_of, settings_of
from scmdyn.engines.mjcf.stepping import QUIET, Simulator, Task, Wiring, roll
from scmdyn.engines.rigid.library import Trap, _address, _some_fields, _view
from scmdyn.engines.rigid.limits import INSTALL
from scmdyn.graph.mechanism import Mechanism, forced_velocities, mechanism_in, undisturbed
from scmdyn.graph.scene import Scene

_WORTH_A_THREAD = 200  # steps, a millisecond or more
_PIECE = 20_000  # steps between chances to notice Ctrl-C
# A draw that blows up is NaN without a word, as in every engine.
_UNSTABLE = ("mjWARN_BADQPOS", "mjWARN_BADQVEL", "mjWARN_BADQACC", "mjWARN_INERTIA")


class _Bench(NamedTuple):
    """What one thread works in. The first is a view of the rest."""

    simulator: Simulator
    model: mujoco.MjModel
    data: mujoco.MjData
    trap: Trap

    def trouble(self) -> str:
        """MuJoCo's reason for stopping a draw, unless it blew up. Its data are then cleared."""
        texts = [
            mujoco.mju_warningText(kind, own.lastinfo)
            for kind, own in enumerate(self.data.warning)
            if own.number > QUIET and mujoco.mjtWarning(kind).name not in _UNSTABLE
        ]
        reason = " ".join([self.trap.error(), *texts])
        mujoco.mj_resetData(self.model, self.data)
        return " ".join(reason.split())


class MechanismEngine:
    """The `Engine` of a MuJoCo model. It reports no impacts, as MuJoCo's contacts are soft."""

    def __init__(self, scene: Scene) -> None:
        mechanism = mechanism_in(scene.graph)
        assert mechanism is not None
        self._scene, self._feed, self._model = scene, Feed(scene), model_of(mechanism)
        self._settings = list(settings_of(scene, self._model))
        self._columns = np.array([setting.column for setting in self._settings])
        self._factors = np.array([setting.factor for setting in self._settings])
        self._wiring, self._still = _wiring(scene, mechanism, self._model)
        self._undisturbed = list(map(scene.variable_index, undisturbed(scene.graph)))
        self._rubbing = {
            mechanism.velocities.index(velocity): scene.variable_index(joint)
            for joint, velocity in mechanism.rubbing.items()
        }
        self._idle: list[_Bench] = []

    def __reduce__(self) -> tuple[type, tuple[Scene]]:
        return MechanismEngine, (self._scene,)  # its addresses mean nothing in another process

    def advance(
        self,
        values: Array,
        state: Array,
        time: Array,
        disturbance: Disturbance | None = None,
        *,
        record: bool = False,
    ) -> Motion:
        code, first = self._feed.code, state[..., self._scene.value].copy()
        first[:, self._still] = 0.0
        drift = np.zeros(first.shape) if disturbance is None else disturbance.drift[..., 0].copy()
        drift[:, self._undisturbed] = 0.0
        # Finite differences ask for many draws that differ in nothing that moves the model.
        rows = np.ascontiguousarray(np.hstack([values, first, drift]))
        keys = rows.view(np.dtype((np.void, rows.itemsize * rows.shape[1]))).ravel()
        _, distinct, copies = np.unique(keys, return_index=True, return_inverse=True)
        values, first, drift = values[distinct], first[distinct], drift[distinct]
        pushes = drift[:, self._wiring.velocities]
        rubs = np.zeros(pushes.shape)
        rubs[:, list(self._rubbing)] = drift[:, list(self._rubbing.values())]
        drift[:, self._wiring.velocities] = drift[:, self._wiring.coordinates] = 0.0

        plan = self._feed.plan(time)
        found = np.full((len(first), len(time), first.shape[1]), np.nan)
        found[:, 0] = first
        shared = code.address * bool(code.layout.placements), code.places, float(time[0]), *plan
        settings = values[:, self._columns] * self._factors
        own = settings, self._feed.constants(values, None), drift, pushes, rubs

        def run(piece: slice) -> None:
            room = np.zeros(code.places.size), np.zeros(first.shape[1])
            arrays = (np.ascontiguousarray(each[piece]) for each in own)
            self._roll(Task._make([*shared, *room, *arrays, found[piece]]))

        work = int(len(first) * max(len(plan.frames), plan.frames[-1] / self._wiring.timestep))
        pieces = max(min(thread_count(), work // _WORTH_A_THREAD), work // _PIECE, 1)
        ends = np.unique(np.arange(pieces + 1) * len(first) // pieces).tolist()
        in_threads(run, list(map(slice, ends, ends[1:])))
        code.raise_errors()
        states = np.stack([0.0 * found, found], axis=-1)[copies]  # a draw that fails is all NaN
        return Motion(states, np.zeros((len(states), 0), np.int64), np.zeros(0, IMPACT))

    def _roll(self, task: Task) -> None:
        try:
            bench = self._idle.pop()
        except IndexError:
            bench = self._bench()
        progress = bench.simulator.progress
        progress[0] = 0
        while progress[0] < len(task.found):
            roll(bench.simulator, self._wiring, task)
            if progress[0] < len(task.found):
                progress[0] += 1
                if reason := bench.trouble():
                    message = f"A draw is given up, since MuJoCo says: {reason}"
                    warnings.warn(message, InferenceWarning, stacklevel=1)
        self._idle.append(bench)

    def _bench(self) -> _Bench:
        model, trap = copy(self._model), Trap()
        removed = np.isin(self._wiring.velocities, list(self._scene.removed))
        gone = np.isin(model.body_rootid, model.body_rootid[model.dof_bodyid[removed]])
        model.body_contype[gone] = model.body_conaffinity[gone] = 0
        model.geom_contype[gone[model.geom_bodyid]] = 0
        model.geom_conaffinity[gone[model.geom_bodyid]] = 0
        data, targets = mujoco.MjData(model), []
        for array, place, *_ in self._settings:
            entries = attrgetter(array)(model)
            targets.append(entries.ctypes.data + np.dot(entries.strides, place))
        simulator = Simulator(
            model._address,
            data._address,
            _address("mj_step"),
            _address("mj_setConst"),
            trap.apply,
            trap.batch,
            _timestep_in(model),
            np.array(targets, np.intp),
            model.dof_armature,
            model.dof_M0,
            model.dof_invweight0,
            data.qpos,
            data.qvel,
            data.act,
            data.ctrl,
            data.qfrc_applied,
            data.warning.number,
            np.zeros(1, np.intp),
        )
        return _Bench(simulator, model, data, trap)


def _timestep_in(model: mujoco.MjModel) -> Array:
    """As a view. The bindings give one of gravity, which lies in the same record."""
    record: Any = _some_fields("mjOption", ("timestep", "gravity"))
    view = _view(model.opt.gravity.ctypes.data - record.fields["gravity"][1], record, 1)["timestep"]
    if view[0] != model.opt.timestep:
        raise ImportError(f"MuJoCo lays out its options in a way that is not known. {INSTALL}")
    return view


def _wiring(scene: Scene, mechanism: Mechanism, model: mujoco.MjModel) -> tuple[Wiring, list[int]]:
    """With the variables that a mask sets to zero: a removed one, or a held joint's velocity."""

    def rows(names: list[str]) -> Array:
        return np.array([scene.bodies.index(name) for name in names], np.intp)

    coordinates, velocities = rows(mechanism.coordinates), rows(mechanism.velocities)
    fixed, still, turning = {*scene.held, *scene.removed}, set(scene.removed), []
    for joint, names in enumerate(mechanism.joints.values()):
        places, speeds = (rows(list(own)).tolist() for own in names)
        groups = [([place], [speed]) for place, speed in zip(places, speeds, strict=False)]
        if len(places) > len(speeds):  # one rotation is held whole, or not at all
            groups[-3:] = [(places[-4:], speeds[-3:])]
            ends = model.jnt_qposadr[joint] + len(places), model.jnt_dofadr[joint] + len(speeds)
            turning.append([ends[0] - 4, ends[1] - 3])
        for own, rates in groups:
            if fixed.intersection(own):
                fixed.update(own, rates)
                still.update(rates)
            elif fixed.intersection(rates):
                fixed.update(rates)
    inertia, inputs = np.zeros(len(scene.bodies)), list(scene.inputs)
    for name in forced_velocities(scene.graph):  # so a network's output is near an acceleration
        dof = mechanism.velocities.index(name)
        inertia[velocities[dof]] = 1 / model.dof_invweight0[dof]
    wiring = Wiring(
        coordinates,
        velocities,
        rows(list(mechanism.activations)),
        np.array([inputs.index(name) for name in mechanism.controls], np.intp),
        np.array([0.5 * (scene.inputs[k].interpolation != "previous") for k in mechanism.controls]),
        np.array(turning, np.intp).reshape(-1, 2),
        ~np.isin(scene.variable_rows, list(fixed)),
        scene.relative,
        inertia,
        # That makes a rate move the state as a force would, under each of MuJoCo's integrators.
        0.5 if model.opt.integrator == mujoco.mjtIntegrator.mjINT_RK4 else 1.0,
        float(model.opt.timestep),
    )
    return wiring, sorted(still)
