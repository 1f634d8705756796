"""Moves draws whose interventions wait for a condition, and so begin at a time of their own."""

import numpy as np

from scmdyn._arrays import Array
from scmdyn.counterfactual.conditions import holds
from scmdyn.counterfactual.script import Active, Script
from scmdyn.counterfactual.setting import Setting
from scmdyn.engines.interface import IMPACT, Disturbance, Motion
from scmdyn.model.dynamics import Dynamics

_LOOKS = 8  # at a condition, in each frame
_ZOOMS, _ZOOM = 2, 32  # the interval in which it comes true is narrowed so often, by this factor


class Triggers:
    """`starts[draw, intervention]` are the times found so far, in one rollout."""

    def __init__(self, script: Script) -> None:
        self.script = script
        self.starts = np.tile(script.starts, (len(script.draws), 1))
        self._waiting = [i for i, each in enumerate(script.interventions) if each.when is not None]

    def advance(
        self,
        dynamics: Dynamics,
        state: Array,
        frame: int,
        time: Array,
        forcing: Disturbance,
        record: bool,
    ) -> Motion:
        """As `Dynamics.advance`, with each draw under the interventions that it has set off."""
        piece = _Piece(self.script, dynamics, frame, time, forcing, record, state)
        cohorts = list(self.script.cohorts(self.starts, time[0]))
        while cohorts:
            fired = [each for cohort in cohorts for each in self._moved(piece, *cohort)]
            cohorts = []
            for active in dict.fromkeys(active for active, _ in fired):
                rows = np.array([row for own, row in fired if own == active])
                piece.begin(active, rows)
                cohorts += [(active, row) for row in rows[:, None]]
        return piece.motion()

    def _moved(self, piece: "_Piece", active: Active, rows: Array) -> list[tuple[Active, int]]:
        """Move on until a condition holds. Gives the rows where one does, with what is active."""
        script, since = self.script, piece.since[rows[0]]
        soon = since + script.draws.run.time_tolerance
        armed = [
            i for i in self._waiting if i not in active and script.armed[i] <= soon < script.ends[i]
        ]
        time = np.append(since, piece.time[piece.time > since])
        exact = bool(armed) and script.draws.run.scene.timing == "event"
        looks = _divided(time, _LOOKS if exact else 1)
        motion = piece.moved(active, rows, piece.state[rows], looks)
        true = self._true(active, armed, rows, motion.states, looks)
        fired, ends = [], np.full(len(rows), np.inf)
        for index in np.flatnonzero(true.any(axis=(0, 2))):
            row, own, times, states = rows[index], true[:, index], looks, motion.states[index]
            for _ in range(_ZOOMS if exact else 0):
                if not (look := own.any(axis=0).argmax()):
                    break
                closer = _divided(times[look - 1 : look + 1], _ZOOM)
                near = piece.moved(active, rows[[index]], states[None, look - 1], closer).states
                again = self._true(active, armed, rows[[index]], near, closer)[:, 0]
                again[:, -1] |= own[:, look]  # whatever rounding makes of it
                own, times, states = again, closer, near[0]
            look = own.any(axis=0).argmax()
            intervention = armed[own[:, look].argmax()]
            self.starts[row, intervention] = piece.since[row] = ends[index] = times[look]
            piece.state[row] = states[look]
            fired.append(((*active, intervention), int(row)))
        piece.keep(rows, looks, motion, ends)
        return fired

    def _true(
        self, active: Active, armed: list[int], rows: Array, states: Array, time: Array
    ) -> Array:
        """`[armed, row, time]`."""
        scene, values, *_ = self.script.regime(active)
        conditions = (self.script.interventions[index].when for index in armed)
        each = [holds(own, scene, values[rows], states, time) for own in conditions if own]
        return np.reshape(each, (len(armed), *states.shape[:2])).astype(bool)


class _Piece:
    """The motion through some times, of which each draw has been worked out up to `since[draw]`."""

    def __init__(
        self,
        script: Script,
        dynamics: Dynamics,
        frame: int,
        time: Array,
        forcing: Disturbance,
        record: bool,
        state: Array,
    ) -> None:
        self._script, self._dynamics, self._frame = script, dynamics, frame
        self._forcing, self._record, self.time = forcing, record, time
        self.since, self.state = np.full(len(state), time[0]), state.copy()
        self._states = np.empty((len(state), len(time), *state.shape[1:]))
        self._impacts = [np.zeros(0, IMPACT)]

    def moved(self, active: Active, rows: Array, state: Array, time: Array) -> Motion:
        scene, values, *_ = self._script.regime(active)
        scene, dynamics = self._dynamics.cast(scene, self._frame), self._dynamics.of_draws(rows)
        forcing = Disturbance(*(None if each is None else each[rows] for each in self._forcing))  # type: ignore[arg-type]
        return dynamics.advance(scene, values[rows], state, time, forcing, record=True)

    def keep(self, rows: Array, time: Array, motion: Motion, ends: Array) -> None:
        """Later calls write over the states after a row's end."""
        own = np.flatnonzero(self.time >= time[0])
        self._states[rows[:, None], own] = motion.states[:, np.searchsorted(time, self.time[own])]
        impacts = motion.impacts[motion.impacts["time"] <= ends[motion.impacts["draw"]]]
        impacts["draw"] = rows[impacts["draw"]]
        self._impacts.append(impacts)

    def begin(self, active: Active, rows: Array) -> None:
        """Let the last of `active` act on the state of some draws."""
        scene, values, *_ = self._script.regime(active[:-1])
        state = np.full(self.state.shape, np.nan)  # the others take no part in its checks
        state[rows], time = self.state[rows], float(np.median(self.since[rows]))
        new = self._script.changed(
            active, True, False, time, Setting(scene, values, state), self._frame
        )
        self.state[rows] = new.state[rows]

    def motion(self) -> Motion:
        impacts = np.concatenate(self._impacts)
        hits = np.zeros((len(self.state), len(self._dynamics.ends)), np.int64)
        np.add.at(hits, (impacts["draw"], impacts["contact"]), 1)
        return Motion(self._states, hits, impacts if self._record else impacts[:0])


def _divided(time: Array, parts: int) -> Array:
    """With each interval in that many parts, as far as the clock can tell them apart."""
    within = time[:-1, None] + np.diff(time)[:, None] * np.arange(parts) / parts
    return np.unique(np.append(within, time[-1]))
