"""The hits of one call of `advance`, and the kicks that follow them."""

import numpy as np
import torch
from torch import Tensor

from scmdyn._arrays import Array
from scmdyn.engines.interface import IMPACT, Disturbance, kick_share
from scmdyn.graph.scene import Scene


class Ledger:
    """Impulses at one contact and one instant are one impact, and only the first gives kicks."""

    def __init__(self, scene: Scene, draws: int, disturbance: Disturbance | None) -> None:
        self.hits = np.zeros((draws, len(scene.contacts)), np.int64)
        self._latest = np.full(self.hits.shape, np.nan)
        self._ends = np.array([contact.ends for contact in scene.contacts])
        self._disturbance = disturbance
        self._dose, self._hardest = np.zeros((2, draws, len(scene.bodies)))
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
        ends = self._ends[contact]
        hit, end = np.nonzero(new[:, None] & (ends < kick.shape[1]))
        place, size = (draw[hit], ends[hit, end]), np.linalg.norm(impulse[hit], axis=1)
        kicks = kick[place]
        if seen is not None and fresh is not None:
            kicks = np.where(seen[draw[hit], contact[hit], None], kicks, fresh[place])
        np.maximum.at(self._hardest, place, size)
        weights = np.divide(size, self._hardest[place], out=np.zeros_like(size), where=size > 0)
        np.add.at(self._dose, place, np.linalg.norm(kicks, axis=1) * weights)
        total = np.zeros(kick.shape)
        np.add.at(total, place, (size * kick_share(self._dose[place]))[:, None] * kicks)
        return torch.from_numpy(total)

    def impacts(self) -> Array:
        """An `IMPACT` row for each hit, by draw and then by time."""
        rows = np.concatenate(self._rows)
        keys = rows[["draw", "time", "contact"]]
        _, first, group = np.unique(keys, return_index=True, return_inverse=True)
        merged = rows[first]
        merged["impulse"] = np.bincount(group, rows["impulse"])
        return merged
