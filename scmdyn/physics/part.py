"""The kinds of part that go on a graph's nodes and edges."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from scmdyn._arrays import Array
from scmdyn.parameters.declared import Declared
from scmdyn.physics.routes import Route
from scmdyn.physics.splines import Spline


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

    Any other convex shape is a function `_gap(span, **parameters)` in torch. For what lies
    `span[..., axis]` from its "place", that gives the distance `[...]` and the outward unit normal.
    It takes the parameters that have no role by name, as `[...]` or `[..., component]`.
    """

    # Whether it is round and at rest, and takes a ball whose centre reaches it out of play.
    _absorbs: ClassVar[bool] = False
    _anchors: ClassVar[bool] = False  # whether rods, springs and forces may end on it
    _removable: ClassVar[bool] = True  # whether `remove` may name it, to cut all its edges
    _gap: ClassVar[Any] = None

    @property
    def _of_shape(self) -> dict[str, Declared]:
        """The parameters that `_gap` takes."""
        return {each.name: each for each in self._declared() if each.role is None}

    def _off(self, span: Tensor, own: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """`_gap`, where `own` has each parameter as `[..., component]`."""
        scalars = {name: each.size is None for name, each in self._of_shape.items()}
        return self._gap(span, **{n: own[n][..., 0] if s else own[n] for n, s in scalars.items()})

    def _off_in_numpy(self, span: Array, own: Mapping[str, Array]) -> tuple[Array, Array]:
        given = {name: torch.tensor(value) for name, value in own.items()}
        distance, normal = self._off(torch.tensor(span), given)
        return distance.numpy(), normal.numpy()

    def _route(self, other: Route | None = None) -> Route | None:
        """The route that it follows as declared, or when `do` gives it the `other`."""
        return None

    def _spline(self) -> Spline | None:
        return None


def function_of(part: Part) -> Callable[..., Any] | None:
    return None if part._function is None else getattr(part, part._function)
