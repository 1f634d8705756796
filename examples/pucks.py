"""Weigh a puck from one tracked collision, and ask what a heavier one would have done.

    python examples/pucks.py RUN.csv --mass 0.0146 --radii 0.025 0.035

RUN.csv has the columns time,body,x,y[,angle], with the bodies 0 and 1. Without --mass and
--radii, they are looked up in a runs.csv in the same folder or the one above.
"""

import argparse
from math import log
from pathlib import Path

import networkx as nx
import pandas as pd
import pyro.distributions as dist

import scmdyn as sd


def puck_scm(mass: float, radii: tuple[float, float]) -> sd.SCM:
    """Two discs on an air table. Puck 0 is weighed; the radii are only roughly known."""
    graph = nx.Graph()
    for puck, own in enumerate((mass, dist.LogNormal(log(mass), 1.5))):
        radius = dist.LogNormal(log(radii[puck]), 0.15)
        graph.add_node(puck, part=sd.Ball(radius, own, inertia=0.5))
    graph.add_edge(0, 1, part=sd.Contact(dist.Uniform(0, 1), friction=dist.Uniform(0, 1)))
    return sd.SCM(graph)


def listed(run: Path) -> tuple[float | None, tuple[float, float] | None]:
    """Puck 0's mass and the two radii, from the table that lists this run."""
    for table in (run.parent / "runs.csv", run.parent.parent / "runs.csv"):
        if table.exists():
            for row in pd.read_csv(table).query("run == @run.stem").itertuples():
                return row.mass_0_kg, (row.radius_0_m, row.radius_1_m)
    return None, None


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("run", type=Path)
    parser.add_argument("--mass", type=float, help="the weighed mass of puck 0")
    parser.add_argument("--radii", type=float, nargs=2, help="in the units of the tracks")
    parser.add_argument("--output", type=Path, default=Path("output/pucks.png"))
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    try:
        factual = sd.read_tracks(given.run)
        mass, radii = listed(given.run.resolve())
        mass, radii = given.mass or mass, given.radii or radii
        if mass is None or radii is None or min(mass, *radii) <= 0:
            parser.error("give puck 0's --mass and both --radii, as numbers above zero")
        world = puck_scm(mass, radii).abduct(factual, seed=given.seed)
    except sd.InputError as error:
        parser.error(str(error))

    low, middle, high = world.posterior.mass.sel(body=1).quantile([0.05, 0.5, 0.95]).values
    print(f"Puck 1 has the mass {middle:.4g} (90% interval {low:.4g} to {high:.4g}).")
    print(world.diagnostics)
    ax = world.do(mass={1: sd.scale(3)}).predict().plot()
    given.output.parent.mkdir(parents=True, exist_ok=True)
    ax.figure.savefig(given.output, dpi=150)
    print(f"Wrote {given.output}: what would have happened had it been three times heavier.")


if __name__ == "__main__":
    main()
