"""From the controls of a chain's stages to the draws of each run."""

from collections.abc import Iterator

import numpy as np

from scmdyn._arrays import Array
from scmdyn.model.draws import Draws
from scmdyn.model.state_space import Chain, Start


def by_run(chain: Chain, drawn: Array, log_density: Array, sds: Array) -> Iterator[Draws]:
    """`drawn[draw, :]` holds the controls of all stages, side by side."""
    ends = np.cumsum([len(stage.groups) for stage in chain.stages])
    controls = iter(np.split(drawn, ends, axis=1))
    coordinates = np.zeros((len(sds), len(chain.coordinates)))
    for start in (stage for stage in chain.stages if isinstance(stage, Start)):
        run, shape = start.course.run, start.course.shape
        first, coordinates[:, start.owns] = np.hsplit(next(controls), [len(start.opening)])
        disturbance = np.stack([next(controls) for _ in run.knots[1:]], axis=1)
        if chain.scales.exact:
            disturbance = np.zeros((*disturbance.shape[:2], *shape))
        yield Draws(
            run,
            chain.coordinates.prior.at(chain.coordinates.scores(coordinates)),
            first.copy(),
            disturbance.reshape(len(sds), -1, *shape),
            chain.scales.named(sds),
            chain.scales,
            log_density,
            chain.correlation,
        )
