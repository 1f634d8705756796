"""Trained networks, and draws of confounders and of paths from them."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch

from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn.baselines.cophynet.layout import Layout, Tracks
from scmdyn.baselines.cophynet.network import Networks
from scmdyn.baselines.cophynet.program import guide, if_moved, typical_error
from scmdyn.encoders.network import one_thread

_RUNS, _DRAWS = 32, 1000  # at a time
_MARGIN = 0.5  # how far a first state may lie beyond those of training, in the layout's units


@dataclass(frozen=True, eq=False, repr=False)
class Trained:
    networks: Networks
    layout: Layout
    settings: Mapping[str, Any]

    @torch.no_grad()
    def confounders(self, factual: Tracks, draws: int, rng: np.random.Generator) -> Array:
        """`[run, draw, body, :]` from the guide."""
        runs, generator = self.layout.inputs(factual), torch.Generator()
        generator.manual_seed(int(rng.integers(2**63)))
        with one_thread():
            found = [
                guide(self.networks, runs.rows(rows), generator, (draws,))
                for rows in slices(len(runs.states), _RUNS)
            ]
        return torch.cat(found, dim=1).transpose(0, 1).numpy()

    @torch.no_grad()
    def paths(
        self, first: Array, present: Array, confounders: Array, rng: np.random.Generator
    ) -> Array:
        """Positions `[draw, time, body, axis]` that follow the states `first[draw, body, :]`.

        A draw's bodies stay where they are until their chance of having moved passes the draw's
        threshold. From then on they stray from the trajectory head's path by smooth errors.
        """
        layout, frames, found = self.layout, len(self.layout.time) - 1, []
        given = layout.inputs(Tracks(first[:, None], np.tile(present, (len(first), 1))))
        for rows in slices(len(first), _DRAWS):
            states, there = given.rows(rows)
            with one_thread():
                said = self.networks.unroller(
                    states[:, 0], there, torch.from_numpy(confounders[rows]), frames
                )
                start = states[..., : layout.axes]
                chance, centre = (each.numpy() for each in if_moved(said, start))
                sd = self.settings["widening"] * typical_error(said).numpy()
            moves = centre - start.numpy() + sd * self._errors(sd.shape, rng)
            found.append(moves * (rng.random((len(sd), 1, 1, 1)) < chance))
        moves = np.pad(np.concatenate(found), ((0, 0), (1, 0), (0, 0), (0, 0))) * layout.length
        return np.where(present[:, None], first[:, None, :, : layout.axes] + moves, np.nan)

    def unfamiliar(self, first: Array, present: Array) -> Array:
        """Which of the states `first[run, body, :]` lie well beyond the training runs' first."""
        states = self.layout.inputs(Tracks(first[:, None], present)).states[:, 0].numpy()
        (low, high), own = np.array(self.settings["ranges"]), states[..., : 2 * self.layout.axes]
        return present & ((own < low - _MARGIN) | (own > high + _MARGIN)).any(axis=-1)

    def stored(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """Settings that can be written as JSON, and weights: all that `restored` needs."""
        weights = {name: each.numpy().copy() for name, each in self.networks.state_dict().items()}
        return {**self.settings, "layout": asdict(self.layout)}, weights

    @classmethod
    def restored(cls, settings: Mapping[str, Any], weights: Mapping[str, Array]) -> "Trained":
        try:
            layout = Layout(**settings["layout"])
            networks = blank_networks(settings["kind"], layout)
            optional = {"unroller.rest": torch.zeros_like(networks.unroller.rest)}
            networks.load_state_dict(optional | {k: torch.tensor(v) for k, v in weights.items()})
        except (KeyError, TypeError, RuntimeError) as error:
            raise InputError(
                "The stored forecaster does not fit this version of scmdyn. Fit it again."
            ) from error
        return cls(networks, layout, {k: v for k, v in settings.items() if k != "layout"})

    def _errors(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        """Standard normal errors, correlated in time as those of the held-out pairs were."""
        # Errors of a path are smooth, so the correlation falls as a Gaussian of the lag.
        lag = np.subtract.outer(*[np.arange(shape[1])] * 2)
        strengths, waves = np.linalg.eigh(self.settings["carried"] ** lag**2)
        kept = strengths > 1e-6
        scores = rng.standard_normal((shape[0], *shape[2:], kept.sum()))
        return np.moveaxis(scores @ (waves[:, kept] * np.sqrt(strengths[kept])).T, -1, 1)


def blank_networks(kind: str, layout: Layout) -> Networks:
    """Networks whose weights are yet to be set. Making them leaves torch's generator alone."""
    with torch.device("meta"):
        networks = Networks(kind, layout)
    return networks.float().to_empty(device="cpu")


def slices(count: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, count, size)]
