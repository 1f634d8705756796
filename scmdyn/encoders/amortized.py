"""A trained encoder."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn.encoders.evidence import Evidence, batch_size, read
from scmdyn.encoders.network import Network, blank_network, one_thread
from scmdyn.encoders.novelty import Traits, sentences
from scmdyn.encoders.tracks import Tracks
from scmdyn.graph.prior import Prior
from scmdyn.model.run import Run

_BATCH = 128


@dataclass(frozen=True, eq=False, repr=False)
class Encoder:
    """Reads runs of any scene. The runs of one call must share their graph.

    `settings` can be written as JSON. With `weights()`, it is all that `restored` needs.
    """

    network: Network
    settings: Mapping[str, Any]

    @property
    def kind(self) -> str:
        return str(self.settings["kind"])

    def posterior(self, runs: Sequence[Run]) -> tuple[Array, Array]:
        return self.read(runs)[:2]

    def read(self, runs: Sequence[Run]) -> tuple[Array, Array, list[str]]:
        """A Gaussian over the scores of the scene's `Prior`, and how far to trust it.

        Returns `mean[run, score]`, the covariance's lower factor `cholesky[run, score, score]`,
        and for each run a sentence on how it is unlike the training runs, or "" if it is not.
        """
        unknowns = len(Prior(runs[0].scene)) if runs else 0
        mean, cholesky = np.empty((len(runs), unknowns)), np.empty((len(runs), unknowns, unknowns))
        known, novel = (self.settings["ranges"], self.settings["contents"]), dict[int, str]()
        with torch.no_grad(), one_thread():
            for batch, evidence, traits in _batches(runs):
                scene = runs[batch[0]].scene
                novel.update(zip(batch, sentences(scene, traits, *known), strict=True))
                if unknowns:
                    mean[batch], factor = (each.numpy() for each in self.network(evidence))
                    # QR gives the factor of the inverse without squaring the condition number.
                    upper = np.linalg.qr(np.linalg.inv(factor)).R
                    cholesky[batch] = upper.mT * np.sign(np.einsum("rii->ri", upper))[:, None]
        return mean, cholesky, [novel[index] for index in range(len(runs))]

    def weights(self) -> dict[str, Array]:
        return {name: each.numpy().copy() for name, each in self.network.state_dict().items()}

    @classmethod
    def restored(cls, settings: Mapping[str, Any], weights: Mapping[str, Array]) -> "Encoder":
        try:
            network = blank_network(settings["kind"], settings["width"], settings["depth"])
            network.load_state_dict({name: torch.tensor(each) for name, each in weights.items()})
        except (KeyError, RuntimeError) as error:
            raise InputError(
                "The stored encoder does not fit this version of scmdyn. Train it again with "
                "scm.amortize."
            ) from error
        return cls(network, dict(settings))

    def __repr__(self) -> str:
        return f"<Encoder: {self.kind}, trained on {self.settings['simulations']:,} simulated runs>"


def _batches(runs: Sequence[Run]) -> Iterator[tuple[list[int], Evidence, Traits]]:
    """Runs with the same frames and known values, a few at a time, and their places in `runs`."""
    groups: dict[tuple[bytes, int], list[int]] = {}
    for index, run in enumerate(runs):
        groups.setdefault((run.time.tobytes(), id(run.scene)), []).append(index)
    for group in groups.values():
        size = batch_size(Tracks.of([runs[group[0]]]), _BATCH)
        for start in range(0, len(group), size):
            batch = group[start : start + size]
            yield batch, *read(Tracks.of([runs[index] for index in batch]))
