"""The engine of variables, as Python sees it."""

import numpy as np

from scmdyn._arrays import Array
from scmdyn._threads import in_threads, thread_count
from scmdyn.engines.equations.code import Feed
from scmdyn.engines.interface import IMPACT, Disturbance, Motion
from scmdyn.engines.ode.stepping import WORK_ROWS, integrate
from scmdyn.graph.scene import Scene

_WORTH_A_THREAD = 20_000  # draw-frames, a few milliseconds
_PIECE = 200_000  # draw-frames between chances to notice Ctrl-C


class OdeEngine:
    """The `Engine` of ordinary differential equations with no contact."""

    def __init__(self, scene: Scene) -> None:
        self._scene, self._feed = scene, Feed(scene)

    def __reduce__(self) -> tuple[type, tuple[Scene]]:
        return OdeEngine, (self._scene,)

    def advance(
        self,
        values: Array,
        state: Array,
        time: Array,
        disturbance: Disturbance | None = None,
        *,
        record: bool = False,
    ) -> Motion:
        (draws, count, _), code, value = state.shape, self._feed.code, self._scene.value
        frames, drive, kept = self._feed.plan(time)
        constants = self._feed.constants(values, disturbance and disturbance.drift)
        first, found = state[..., value].copy(), np.empty((draws, len(time), count))
        first[:, sorted(self._scene.removed)] = 0.0
        shared = code.address, code.places, float(time[0]), frames, drive, kept

        def run(piece: slice) -> None:
            room = np.zeros(code.places.size), np.empty((WORK_ROWS + 2 * count, count))
            integrate(*shared, *room, constants[piece], first[piece], found[piece])

        work = draws * len(frames)
        pieces = (
            1 if work < 2 * _WORTH_A_THREAD else min(max(thread_count(), work // _PIECE), draws)
        )
        ends = [draws * i // pieces for i in range(pieces + 1)]
        in_threads(run, list(map(slice, ends, ends[1:])))
        code.raise_errors()
        states = np.stack([0.0 * found, found], axis=-1)  # a row that fails is NaN throughout
        return Motion(states, np.zeros((draws, 0), np.int64), np.zeros(0, IMPACT))
