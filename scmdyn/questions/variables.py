"""The single numbers of a world that a question can vary, and how far to vary them."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from scmdyn._arrays import Array
from scmdyn._errors import InputError, not_among
from scmdyn._plain import listed
from scmdyn.graph.changes import scale, shift
from scmdyn.graph.interventions import Edit, parse
from scmdyn.graph.prior import Prior
from scmdyn.graph.scene import AXIS_NAMES, Scene
from scmdyn.graph.tracks import field_slices
from scmdyn.model.run import Run
from scmdyn.parameters.domains import REAL, Domain
from scmdyn.physics.neural import DEVIATION_NAME, WEIGHT_DEVIATION
from scmdyn.questions.events import never_there, numbers
from scmdyn.world import World

Vary = str | Iterable[str] | Mapping[str, tuple[float, float] | None]


@dataclass(frozen=True)
class Variable:
    """One component of the argument `name` of `do`, for the body, edge or `Shared` `key`.

    A step is an ordinary change from `centre`, the median in the world. It adds `unit`, or if
    `multiplies`, adds that to the logarithm. `source` is the component of the prior, or -1.
    """

    label: str
    name: str
    key: Hashable | None
    component: int
    size: int
    domain: Domain
    centre: float
    unit: float
    multiplies: bool = False
    source: int = -1
    limits: tuple[float, float] | None = None

    def value(self, steps: Any) -> Any:
        if self.multiplies:
            return self.centre * np.exp(self.unit * steps)
        return np.clip(self.centre + self.unit * steps, self.domain.low, self.domain.high)

    def steps(self, value: Any) -> Any:
        if self.multiplies:
            return np.log(np.maximum(value / self.centre, 1e-6)) / self.unit
        return (value - self.centre) / self.unit

    def change(self, value: float) -> Any:
        """What moves each draw as far as the centre lies from `value`, within the domain."""
        if self.multiplies:
            return scale(_rounded(value / self.centre))
        if np.isfinite(self.domain.low):
            return _rounded(value)
        return shift(_rounded(value - self.centre))


def call_of(changes: Iterable[tuple[Variable, Any]]) -> dict[str, Any]:
    """The arguments of `do` that give each variable its value or relative change."""
    owners: dict[tuple[str, Hashable], list[Any]] = {}
    for variable, change in changes:
        parts = owners.setdefault((variable.name, variable.key), [shift(0.0)] * variable.size)
        parts[variable.component] = change
    call: dict[str, Any] = {}
    for (name, key), parts in owners.items():
        whole = parts[0] if len(parts) == 1 else tuple(parts)
        if len(parts) > 1 and all(getattr(part, "verb", None) == "shift" for part in parts):
            whole = shift(tuple(part.amount for part in parts))
        call[name] = whole if key is None else call.get(name, {}) | {key: whole}
    return call


def variables_of(world: World) -> list[Variable]:
    """Every variable of a world of one run, but for those of what is absent or cut."""
    run, (scene, values, state) = world._runs[0], world._counterfactuals[0].opening
    scene = scene.without(bodies=np.flatnonzero(~run.present.any(axis=0)).tolist())
    parameters = _parameters(run, scene, np.median(values, axis=0))
    return [*parameters, *_states(run, scene, np.median(state, axis=0))]


def chosen(world: World, vary: Vary) -> list[Variable]:
    """The variables that `vary` names, in full or by the start of their labels."""
    every = variables_of(world)
    names = list(vary) if isinstance(vary, Mapping) else listed("vary", vary)
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(
            f'vary must name variables, such as ["mass", "velocity[0]"], not {vary!r}.'
        )
    found: dict[str, Variable] = {}
    for name in names:
        matches = [each for each in every if each.label == name]
        matches = matches or [each for each in every if each.label.startswith(f"{name}[")]
        if not matches:
            raise _no_variable(world._runs[0], name, every)
        limits = vary[name] if isinstance(vary, Mapping) else None
        found |= {each.label: _limited(each, limits) for each in matches}
    return list(found.values())


def _no_variable(run: Run, name: Any, every: Sequence[Variable]) -> InputError:
    for body, there in zip(run.scene.bodies, run.present.T, strict=True):
        if not there.any() and f"[{body}]" in str(name):
            return never_there(body)
    alike = [each.label for each in every if each.name == str(name).split("[")[0]]
    return not_among("variable", name, alike or dict.fromkeys(v.label.split("[")[0] for v in every))


def _limited(variable: Variable, limits: Any) -> Variable:
    if limits is None:
        if not variable.unit > 0:
            raise InputError(
                f"{variable.label} is zero, so nothing says how far to vary it. Give its range, as "
                f"in vary={{{variable.label!r}: (0, 1)}}."
            )
        return variable
    low, high = pair = numbers(f"The range of {variable.label}", limits, (2,))
    if not low < high or not variable.domain.holds(pair).all():
        raise InputError(
            f"The range of {variable.label} is {limits!r}. Give (low, high), both "
            f"{variable.domain.words}."
        )
    return replace(variable, limits=(low, high), unit=variable.unit or (high - low) / 4)


def _parameters(run: Run, scene: Scene, values: Array) -> Iterator[Variable]:
    prior, still = Prior(scene), shift(0.0)
    idle = {
        int(c)
        for p in scene.placements
        if not scene.acts(p)
        for cs in p.columns.values()
        for c in cs
    }
    shared = {unknown.site: still for unknown in scene.unknowns if unknown.shared}
    call = {
        name: still for name in scene.parameters if name not in (DEVIATION_NAME, WEIGHT_DEVIATION)
    }
    for edit in parse(scene, {"shared": shared, **call}).values:
        columns = edit.columns[:, 0] if edit.name == "shared" else edit.columns
        if idle.issuperset(edit.columns.flat):
            continue
        key, label = _address(scene, edit)
        for component, column in enumerate(columns):
            domain, centre, source = edit.domain, values[column], prior.source[column]
            multiplies = domain.low == 0 and domain.high == np.inf and centre > 0
            if multiplies:
                unit = 0.1 if domain.is_length else 0.5
            elif domain.high == 1 or (edit.name == "friction" and scene.tangible):
                unit = 0.15
            elif edit.name.endswith("_delay"):
                unit = run.radius / run.speed
            elif domain.is_length:
                unit = run.radius / 2
            else:
                spread = prior.slope(np.zeros(len(prior)))[source] if source >= 0 else 0.0
                unit = max(float(np.linalg.norm(values[columns])) / 4, spread)
            own = label + _suffix(component, len(columns), scene)
            place = own, edit.name, key, component, len(columns)
            yield Variable(*place, domain, centre, unit, multiplies, source)


def _address(scene: Scene, edit: Edit) -> tuple[Hashable | None, str]:
    """An edit's key in `do`, and its label."""
    if edit.name == "shared" or edit.owner is None:
        return edit.owner, edit.owner or edit.name
    if scene.parameters[edit.name].dimension == "edge":
        return scene.edges[edit.owner], f"{edit.name}[{scene.edge_labels[edit.owner]}]"
    return edit.owner, f"{edit.name}[{edit.owner}]"


def _states(run: Run, scene: Scene, state: Array) -> Iterator[Variable]:
    for edit in parse(scene, dict.fromkeys(field_slices(scene), shift(0.0))).states:
        if edit.owner in scene.removed or edit.name == "angle":
            continue
        key, own = scene.bodies[edit.owner], state[edit.owner, edit.columns]
        unit = {"position": run.radius / 2, "orientation": 0.1}.get(edit.name)
        unit = unit or max(run.sizes[edit.name], float(np.linalg.norm(own))) / 4
        for component, centre in enumerate(own * (edit.name != "orientation")):
            label = f"{edit.name}[{key}]{_suffix(component, len(own), scene)}"
            yield Variable(label, edit.name, key, component, len(own), REAL, centre, unit)
    for index, (name, variable) in enumerate(scene.variables.items()):
        row, spread = len(scene.tangible) + index, run.magnitudes.spread[index]
        centre = state[row, scene.value]
        if row not in scene.removed:
            place = f"value[{name}]", "value", name, 0, 1
            yield Variable(
                *place, variable._domain, centre, spread / 4, variable._relative and centre > 0
            )


def _suffix(component: int, size: int, scene: Scene) -> str:
    return "" if size == 1 else f"[{AXIS_NAMES[component] if size == scene.axes else component}]"


def _rounded(value: float) -> float:
    return float(f"{value:.4g}")
