"""A trained encoder."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn.encoders.mixture import Mixture
from scmdyn.encoders.network import Network, blank_network, one_thread
from scmdyn.encoders.novelty import sentences
from scmdyn.encoders.readers import READERS, evidence_of, reader_for
from scmdyn.graph.scene import Scene
from scmdyn.model.gaussians import Gaussian
from scmdyn.model.run import Run

_BATCH = 128
_LEAST_COVERAGE = 0.65  # of 90% intervals in training, below which no run is left to the network


@dataclass(frozen=True, eq=False, repr=False)
class Encoder:
    """Reads runs of any scene that its reader serves. The runs of one call must share their graph.

    `settings` can be written as JSON. With `weights()`, it is all that `restored` needs.
    """

    network: Network
    settings: Mapping[str, Any]

    @property
    def kind(self) -> str:
        return str(self.settings["kind"])

    @property
    def reader(self) -> str:
        return _reader_in(self.settings)

    @property
    def tuned(self) -> bool:
        """Whether SVI has changed it since it was trained on simulations."""
        return bool(self.settings.get("tuned"))

    @property
    def _fault(self) -> str:
        coverage = self.settings.get("coverage")
        if coverage is None or coverage >= _LEAST_COVERAGE:
            return ""
        return (
            f"The encoder's 90% intervals held only {coverage:.0%} of the truths at the end of its "
            "training. Give amortize more simulations."
        )

    def check_reads(self, scene: Scene) -> None:
        needs = {
            "contacts": ("bodies with no Variable or Input", not (scene.variables or scene.inputs)),
            "steps": ("a Variable or an Input, and no contact", reader_for(scene) == "steps"),
            "windows": ("bodies", bool(scene.tangible)),
        }
        what, has = needs[self.reader]
        if not has:
            raise InputError(
                f"That encoder reads graphs that have {what}, so these two cannot share one. "
                "Call amortize without encoder=."
            )

    def posterior(self, runs: Sequence[Run]) -> tuple[Array, Array]:
        """`mean[run, score]`, and the covariance's lower factor `cholesky[run, score, score]`."""
        means, factors = zip(*(each.overall for each in self.read(runs)), strict=True)
        return np.array(means), np.array(factors)

    def read(self, runs: Sequence[Run]) -> list[Mixture]:
        """For each run, a posterior over the scores of the scene's `Prior`."""
        known = READERS[self.reader].traits, self.settings["ranges"], self.settings["contents"]
        found = dict[int, Mixture]()
        with torch.no_grad(), one_thread():
            for batch in _batches(self.reader, runs):
                scene = runs[batch[0]].scene
                evidence, traits = evidence_of(self.reader, [runs[index] for index in batch])
                log_weights, means, factor = (each.numpy() for each in self.network(evidence))
                # QR gives the factor of the inverse without squaring the condition number.
                upper = np.linalg.qr(np.linalg.inv(factor)).R
                cholesky = upper.mT * np.sign(np.einsum("...ii->...i", upper))[..., None, :]
                for row, novelty in enumerate(sentences(scene, traits, *known)):
                    parts = list(map(Gaussian, means[row], cholesky[row]))
                    mixture = Mixture(np.exp(log_weights[row]), parts, self._fault or novelty)
                    found[batch[row]] = mixture.given(scene.belief)
        return [found[index] for index in range(len(runs))]

    def weights(self) -> dict[str, Array]:
        return {name: each.numpy().copy() for name, each in self.network.state_dict().items()}

    @classmethod
    def restored(cls, settings: Mapping[str, Any], weights: Mapping[str, Array]) -> "Encoder":
        try:
            sizes = settings["width"], settings["depth"]
            network = network_for(_reader_in(settings), settings["kind"], *sizes)
            network.load_state_dict({name: torch.tensor(each) for name, each in weights.items()})
        except (KeyError, RuntimeError) as error:
            raise InputError(
                "The stored encoder's weights do not fit its own settings, so it is damaged. Train "
                "it again with scm.amortize."
            ) from error
        return cls(network, dict(settings))

    def __repr__(self) -> str:
        return f"<Encoder: {self.kind}, trained on {self.settings['simulations']:,} simulated runs>"


def network_for(reader: str, kind: str, width: int, depth: int) -> Network:
    return blank_network(kind, width, depth, READERS[reader].features, READERS[reader].restarts)


def _reader_in(settings: Mapping[str, Any]) -> str:
    return str(settings.get("reader", "contacts"))


def _batches(reader: str, runs: Sequence[Run]) -> Iterator[list[int]]:
    """The places of runs with the same frames, bodies and known values, a few at a time."""
    groups: dict[tuple[bytes, bytes, int], list[int]] = {}
    for index, run in enumerate(runs):
        key = run.taken(run.time).tobytes(), run.present.any(axis=0).tobytes(), id(run.scene)
        groups.setdefault(key, []).append(index)
    for group in groups.values():
        size = READERS[reader].batch_size(READERS[reader].stacked([runs[group[0]]]), _BATCH)
        yield from (group[start : start + size] for start in range(0, len(group), size))
