"""Abduction of scenes with too many bodies to search thoroughly or to sample exactly.

The search takes the first plausible turn each time. The draws are the proposal's own, at cautious
scales, since among so many bodies importance weights would single out one of them.
"""

import numpy as np

from scmdyn.abduction.diagnostics import Diagnostics
from scmdyn.abduction.guided_rollout import travel, width_of
from scmdyn.abduction.misfit import misfits
from scmdyn.abduction.search import search
from scmdyn.abduction.smoother import Fit
from scmdyn.abduction.unpacking import by_run
from scmdyn.model.draws import Draws
from scmdyn.model.gaussians import Gaussian
from scmdyn.model.state_space import Chain

_LARGEST_STATE = 100  # numbers: 25 balls in two axes
_BATCH = 200


def too_large(chain: Chain) -> bool:
    return chain.runs[0].seen[0].size > _LARGEST_STATE


def approximated(
    chain: Chain, draws: int, proposal: Gaussian | None, rng: np.random.Generator
) -> tuple[list[Draws], Diagnostics]:
    with np.errstate(all="ignore"):
        fit = search(chain, rng, proposal, effort=0)
    problem = (
        f"{chain.runs[0].label}With this many bodies the posterior is an approximation around one "
        "explanation, so its intervals may be far too narrow. For honest but wider ones, amortize "
        "and pass refine=False. Or abduct fewer bodies."
    )
    diagnostics = Diagnostics((problem, *misfits(chain, fit)))
    return (near(chain, fit, draws, rng) if draws else []), diagnostics


def near(chain: Chain, fit: Fit, draws: int, rng: np.random.Generator) -> list[Draws]:
    """Draws of the proposal around one fit, unweighed, but without its worst fifth.

    The fit itself stands in for a draw that cannot be integrated.
    """
    batches = []
    with np.errstate(all="ignore"):
        for _ in range(-(-draws // _BATCH)):
            normals = rng.standard_normal((_BATCH * 5 // 4, width_of(fit.stages)))
            paths = travel(chain, fit.stages, fit.policy, normals)
            kept = np.sort(np.argsort(paths.cost - np.square(normals).sum(axis=1) / 2)[:_BATCH])
            batches.append((np.hstack(paths.controls)[kept], -paths.cost[kept]))
    controls, density = (np.concatenate(each)[:draws] for each in zip(*batches, strict=True))
    lost = ~np.isfinite(density)
    controls[lost], density[lost] = np.hstack([point.control for point in fit.path]), -fit.cost
    return list(by_run(chain, controls, density, np.tile(fit.sds, (draws, 1))))
