"""The hits of one call of `advance`, and the kicks that follow them."""

import numpy as np
import torch
from torch import Tensor

from scmdyn._arrays import Array
from scmdyn.engines.interface import IMPACT, Disturbance
from scmdyn.graph.scene import Scene


class Ledger:
    """Impulses at one contact and one instant are one impact, and only the first gives kicks."""

    def __init__(self, scene: Scene, draws: int, disturbance: Disturbance | None) -> None:
        self.hits = np.zeros((draws, len(scene.contacts)), np.int64)
        self._latest = np.full(self.hits.shape, np.nan)
        self._ends = np.array([contact.ends for contact in scene.contacts])
        self._disturbance = disturbance
        self._rows = [np.empty(0, IMPACT)]

    def enter(self, draw: Array, contact: Array, time: Array, impulse: Array) -> Tensor | None:
        """Notes `impulse[hit, direction]`, and returns its kicks, `[draw, body, freedom]`."""
        rows = np.empty(len(draw), IMPACT)
        rows["draw"], rows["time"], rows["contact"] = draw, time, contact
        rows["impulse"] = impulse[:, 0]
        self._rows.append(rows)
        new = self._latest[draw, contact] != time
        self._latest[draw, contact] = time
        self.hits[draw, contact] += new
        if self._disturbance is None:
            return None
        _, kick, fresh, seen = self._disturbance
        total = np.zeros(kick.shape)
        for body in self._ends[contact].T:
            moves = new & (body < kick.shape[1])
            place = draw[moves], body[moves]
            share = kick[place]
            if seen is not None and fresh is not None:
                share = np.where(seen[draw, contact][moves, None], share, fresh[place])
            np.add.at(total, place, np.linalg.norm(impulse[moves], axis=1)[:, None] * share)
        return torch.from_numpy(total)

    def impacts(self) -> Array:
        """An `IMPACT` row for each hit, by draw and then by time."""
        rows = np.concatenate(self._rows)
        keys = rows[["draw", "time", "contact"]]
        _, first, group = np.unique(keys, return_index=True, return_inverse=True)
        merged = rows[first]
        merged["impulse"] = np.bincount(group, rows["impulse"])
        return merged
