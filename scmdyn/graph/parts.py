"""The parts that go on a graph's nodes and edges."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import xarray as xr
from torch import Tensor
from torch.distributions import Distribution

from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn._plain import is_flag
from scmdyn.graph.computed import Computed
from scmdyn.graph.domains import (
    FLAG,
    LENGTH,
    MASS,
    NOT_NEGATIVE,
    PLACE,
    POSITIVE,
    REAL,
    SHARE,
    Domain,
)
from scmdyn.graph.routes import Route
from scmdyn.graph.splines import Spline


@dataclass(frozen=True)
class Shared:
    """One unknown that is used in many places, and has its own name in the posterior.

    >>> bounce = Shared("bounce", dist.Uniform(0.5, 1.0))
    >>> Contact(restitution=bounce)
    """

    name: str
    distribution: Distribution

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise InputError(
                f'A Shared takes its name first, as in Shared("bounce", ...), not {self.name!r}.'
            )


Value = float | Distribution | Shared | Computed
Vector = Sequence[Value] | Distribution | Shared

AXES = -1  # the size of a parameter that has one component for each axis


class Declared(NamedTuple):
    """A parameter as its part declares it. `name` is its name in `do` and the posterior.

    `role` is what engines, geometry and plots take it for, whatever the part. `Fixture` lists those
    of fixtures. A part beside a ball rests it on the ground with "sliding" and "pressing", and lets
    it roll there with "rolling".
    """

    name: str
    value: Any
    domain: Domain
    size: int | None = None  # None for a scalar, AXES, or a number of components
    role: str | None = None


class Part:
    """Something that sits on a node or an edge."""

    _places: ClassVar[tuple[str, ...]] = ("node",)
    # The dimension that labels this part's parameters when it is on a node.
    _node_dimension: ClassVar[str] = "body"
    _repeats: ClassVar[bool] = False  # whether one node or edge may hold several
    _touches: ClassVar[bool] = False  # whether it is a contact law
    _function: ClassVar[str | None] = None  # the field that holds a user's function

    def _declared(self) -> Iterator[Declared]:
        yield from ()


class Body(Part):
    """A part that moves. Its shape is convex, and symmetric about its centre.

    `own` maps the names of its parameters to `[..., component]`. Points and directions are in the
    body's own axes.
    """

    _shape: ClassVar[str]  # MuJoCo's name for it

    @property
    def _axes(self) -> int | None:
        """The number of axes that it needs, if it is not at home in any."""
        return 3

    @property
    def _long_axis(self) -> int:
        """The body's axis that lies along the z of MuJoCo's shape."""
        return 2

    def _half(self, own: Mapping[str, Array]) -> Array:
        """Half its width along each of three axes."""
        raise NotImplementedError

    def _moments(self, own: Mapping[str, Array]) -> Array:
        """Its three principal moments over its mass, infinite if it does not spin."""
        raise NotImplementedError

    def _farthest(self, half: Array, direction: Array) -> Array:
        """A point of it that lies farthest along a unit direction."""
        raise NotImplementedError

    def _nearest(self, half: Array, point: Array) -> Array:
        """The point of it that is nearest to a point."""
        raise NotImplementedError


class Fixture(Part):
    """A part that nothing can push. The roles of its parameters give its shape.

    With a "place" and a "normal" it is a half-space. Otherwise it is every point within "radius"
    of its "place", or of the line from there to its "end". With a `_route` it moves: "place" is
    then added to the route, which begins "delay" later and runs "pace" times as fast. With a
    `_spline` it is that line, moved by its "place".
    """

    # Whether it is round and at rest, and takes a ball whose centre reaches it out of play.
    _absorbs: ClassVar[bool] = False
    _anchors: ClassVar[bool] = False  # whether rods, springs and forces may end on it
    _removable: ClassVar[bool] = True  # whether `remove` may name it, to cut all its edges

    def _route(self, other: Route | None = None) -> Route | None:
        """The route that it follows as declared, or when `do` gives it the `other`."""
        return None

    def _spline(self) -> Spline | None:
        return None


@dataclass(frozen=True)
class Ball(Body):
    """A moving ball, disc or bead.

    `drag` is linear, per second: the acceleration is -drag × velocity. `inertia` is I/(m r²),
    so 0.5 for a disc and 0.4 for a solid sphere; None is a ball that does not spin.
    """

    radius: Value
    mass: Value
    _: KW_ONLY
    drag: Value = 0.0
    inertia: Value | None = None
    _shape = "sphere"

    @property
    def _axes(self) -> None:
        return None

    def _declared(self) -> Iterator[Declared]:
        yield Declared("radius", self.radius, LENGTH)
        yield Declared("mass", self.mass, MASS)
        yield Declared("drag", self.drag, NOT_NEGATIVE)
        if self.inertia is not None:
            yield Declared("inertia", self.inertia, POSITIVE)

    def _half(self, own: Mapping[str, Array]) -> Array:
        return own["radius"].repeat(3, axis=-1)

    def _moments(self, own: Mapping[str, Array]) -> Array:
        return own.get("inertia", np.inf) * self._half(own) ** 2

    def _farthest(self, half: Array, direction: Array) -> Array:
        return half * direction

    def _nearest(self, half: Array, point: Array) -> Array:
        return point / np.maximum(np.linalg.norm(point / half, axis=-1, keepdims=True), 1.0)


@dataclass(frozen=True)
class Wall(Fixture):
    """A fixed, endless plane through `point`. `normal` points to the side that balls are on."""

    point: Vector
    normal: Vector
    _node_dimension = "wall"
    _removable = False

    def _declared(self) -> Iterator[Declared]:
        yield Declared("wall_point", self.point, PLACE, AXES, "place")
        yield Declared("wall_normal", self.normal, REAL, AXES, "normal")


@dataclass(frozen=True)
class Pivot(Fixture):
    """A fixed point that rods and springs hang from."""

    position: Vector
    _node_dimension = "pivot"
    _anchors = True
    _removable = False

    def _declared(self) -> Iterator[Declared]:
        yield Declared("pivot_position", self.position, PLACE, AXES, "place")


@dataclass(frozen=True)
class Joint(Part):
    """Friction at a hinge, placed beside a ball or a pivot: `part=(Ball(...), Joint(1e-4))`.

    At a ball, each two rods that meet feel a torque of `damping` × their relative angular
    velocity. At a pivot, each rod feels it against the fixed frame.
    """

    damping: Value = 0.0
    _node_dimension = "node"

    def _declared(self) -> Iterator[Declared]:
        yield Declared("joint_damping", self.damping, NOT_NEGATIVE)


@dataclass(frozen=True)
class Contact(Part):
    """Lets a body touch a body or a fixture, with restitution and Coulomb friction.

    With `stick=True` the two stay joined where they first touch, and `do(stick=False)` asks what
    would have happened had they not.
    """

    restitution: Value
    friction: Value = 0.0
    _: KW_ONLY
    stick: bool = False
    _places = ("edge",)
    _touches = True

    def __post_init__(self) -> None:
        if not is_flag(self.stick):
            raise InputError(
                f"stick must be True or False, not {self.stick!r}. It cannot be unknown: the "
                "tracks show whether the two part."
            )

    def _declared(self) -> Iterator[Declared]:
        yield Declared("restitution", self.restitution, SHARE)
        yield Declared("friction", self.friction, NOT_NEGATIVE)
        if self.stick:
            yield Declared("stick", 1.0, FLAG)


@dataclass(frozen=True)
class Rod(Part):
    """Holds two centres `length` apart.

    It feels a torque of `damping` × its angular velocity. `centre` is its centre of mass, as a
    share of the length from the end nearer the pivot. `inertia` is I/(m length²) about that
    centre; None is a uniform rod.
    """

    length: Value
    _: KW_ONLY
    damping: Value = 0.0
    mass: Value = 0.0
    centre: Value = 0.5
    inertia: Value | None = None
    _places = ("edge",)

    def _declared(self) -> Iterator[Declared]:
        yield Declared("rod_length", self.length, LENGTH)
        yield Declared("rod_damping", self.damping, NOT_NEGATIVE)
        yield Declared("rod_mass", self.mass, NOT_NEGATIVE)
        yield Declared("rod_centre", self.centre, REAL)
        yield Declared("rod_inertia", 1 / 12 if self.inertia is None else self.inertia, POSITIVE)


@dataclass(frozen=True)
class Spring(Part):
    """Pulls with stiffness × (distance − length) + damping × the rate of stretching."""

    stiffness: Value
    length: Value
    _: KW_ONLY
    damping: Value = 0.0
    _places = ("edge",)

    def _declared(self) -> Iterator[Declared]:
        yield Declared("spring_stiffness", self.stiffness, NOT_NEGATIVE)
        yield Declared("spring_length", self.length, NOT_NEGATIVE)
        yield Declared("spring_damping", self.damping, NOT_NEGATIVE)


class Forcing(Part):
    """A part whose law is a force on a body, or between two.

    `_law(state, **parameters)` gives `[..., axis]` in torch, and takes the declared parameters by
    name. Every engine runs that one function: compiled, or in torch for its gradients.
    """

    _places = ("node", "edge")

    @property
    def _law(self) -> Callable[..., Tensor]:
        raise NotImplementedError

    @property
    def _own_names(self) -> Collection[str]:
        """Those by which the law takes its parameters."""
        return [each.name.removeprefix("force_") for each in self._declared()]


@dataclass(frozen=True, eq=False)
class Force(Forcing):
    """A force of your own: `function(state, **parameters)` returns `force[..., axis]` in torch.

    `state` has `time`, `position`, `velocity` and `mass`. On an edge, `state.other` is the far
    end, which gets the opposite force. A parameter `k` is called `force_k` in `do`, `simulate`
    and the posterior. A further argument may name a `Variable` or an `Input` that has an edge into
    the body, and is then shaped as a parameter is.

    The function, which may be an `nn.Module`, is traced and compiled. One that leaves torch, or
    uses Python's `if` on a tensor, runs far more slowly, and a warning names its line.
    """

    function: Callable[..., Tensor]
    _: KW_ONLY
    parameters: Mapping[str, Value | Vector] | None = None
    _repeats = True
    _function = "function"

    def __post_init__(self) -> None:
        if not callable(self.function) or isinstance(self.function, type):
            raise InputError(
                f"A Force takes a function of the state, or a module that has been made, not "
                f"{self.function!r}. For a constant force, give lambda state: torch.tensor([...])."
            )
        check_parameters(self.parameters)

    def _declared(self) -> Iterator[Declared]:
        for name, value in (self.parameters or {}).items():
            yield Declared(f"force_{name}", value, REAL, size_of(value))

    @property
    def _law(self) -> Callable[..., Tensor]:
        return self.function


def function_of(part: Part) -> Callable[..., Any] | None:
    return None if part._function is None else getattr(part, part._function)


def check_parameters(parameters: Any) -> None:
    if not isinstance(parameters, Mapping | None) or {*map(type, parameters or ())} - {str}:
        raise InputError(f'parameters must be a dict such as {{"k": 2.0}}, not {parameters!r}.')


def over_episodes(value: Any) -> bool:
    """Whether `value` is a DataArray with one number for each episode."""
    return isinstance(value, xr.DataArray) and value.dims == ("episode",)


def size_of(value: Any) -> int | None:
    """How many components a declared value has, or None if it is a scalar."""
    if isinstance(value, Shared):
        value = value.distribution
    if isinstance(value, Distribution):
        shape = value.batch_shape + value.event_shape
        return shape.numel() if shape else None
    if getattr(value, "ndim", None) == 0 or isinstance(value, str) or over_episodes(value):
        return None
    return len(value) if hasattr(value, "__len__") else None
