"""Runs a torch function once, and writes what it does to its inputs on a tape.

Each storage that the inputs reach has a *shadow*: the slot of each of its elements. A tensor's
slots are the same view of that shadow as the tensor is of its storage, so views and writes in place
need no rules. Anything else that the function reads is a weight.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from traceback import FrameSummary, StackSummary, walk_stack
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from scmdyn.engines.tracing.failures import Untraceable, located
from scmdyn.engines.tracing.rules import MOVES, RULES, truth
from scmdyn.engines.tracing.tape import FIRST_INPUT, Symbols, Tape, apply

_READS_SHAPE_ONLY = frozenset(
    "empty_like zeros_like ones_like full_like new_empty new_empty_strided new_zeros new_ones "
    "new_full is_same_size".split()
)
_WRITES = ("copy_", "fill_", "zero_")
_GIVES_PYTHON_A_VALUE = ("_local_scalar_dense", "is_nonzero", "item", "equal", "allclose")
_LEAVES_TORCH = (Tensor.numpy, Tensor.__array__, Tensor.tolist, Tensor.__dlpack__)
_READS_LISTS = (torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor)
# Past this many operations, such as in a long loop, compiling would take minutes.
_MOST_INSTRUCTIONS = 5_000


class Recording(NamedTuple):
    result: Symbols
    frames: list[FrameSummary]  # the function's stack at its last operation


def record(
    function: Callable[..., Tensor], examples: Sequence[Tensor], weights: Sequence[Tensor] = ()
) -> Recording:
    """The inputs of the tape are the elements of `examples`, and its first weights are those of
    `weights`, which may then be changed. Each tensor must own its storage.
    """
    recorder = _Recorder(examples, weights)
    with recorder, _Exits(recorder):
        result = function(*examples)
    if recorder.failure is not None:
        raise Untraceable(recorder.failure)
    return Recording(recorder.symbols(result), recorder.frames)


def _stack() -> list[FrameSummary]:
    """The frames within `record`, from the outermost."""
    frames = walk_stack(inspect.currentframe())
    within = takewhile(lambda each: each[0].f_code is not record.__code__, frames)
    return StackSummary.extract(within, lookup_lines=False)[::-1]


def _tensors(*trees: Any) -> Iterator[Tensor]:
    return (leaf for leaf in tree_leaves(trees) if isinstance(leaf, Tensor))


class _Recorder(TorchDispatchMode):
    """A failure is kept and not raised, as the function might catch it."""

    def __init__(self, examples: Sequence[Tensor], weights: Sequence[Tensor]) -> None:
        super().__init__()
        self.failure: str | None = None
        self.frames: list[FrameSummary] = []
        self._tape = Tape(sum(each.numel() for each in examples))
        self._shadows: dict[torch.UntypedStorage, Tensor] = {}
        first = FIRST_INPUT
        for each in examples:
            self._shadows[each.untyped_storage()] = first + torch.arange(each.numel())
            first += each.numel()
        for each in weights:
            self._shadows[each.untyped_storage()] = self._shadow(each)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # to skip it, torch would spend seconds on importing it

    def fail(self, reason: str) -> None:
        self.failure = self.failure or located(reason, _stack())

    def reaches(self, *trees: Any) -> bool:
        """Whether the inputs reach any of these tensors."""
        return any(each.untyped_storage() in self._shadows for each in _tensors(*trees))

    def symbols(self, tensor: Tensor) -> Symbols:
        return Symbols(self._tape, _view(self._shadow(tensor), tensor).numpy().copy())

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.Tag.nondeterministic_seeded in func.tags and not _is_composite(func):
            self.fail("it draws random numbers")
        if len(self._tape.instructions) > _MOST_INSTRUCTIONS:
            self.fail(f"it has over {_MOST_INSTRUCTIONS} operations")
        if self.failure is None and self.reaches(args, kwargs):
            self.frames = _stack()
            try:
                return self._traced(func, args, kwargs)
            except Untraceable as error:
                self.fail(str(error))
        return func(*args, **kwargs)

    def _traced(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = func.overloadpacket.__name__
        if name in _GIVES_PYTHON_A_VALUE:
            raise Untraceable("Python reads a tensor's value, as `if`, `float` and `math` do")
        if _is_composite(func):
            with self:
                return func.decompose(*args, **kwargs)
        is_view = func.is_view or torch.Tag.inplace_view in func.tags or name == "_unsafe_view"
        if is_view or name in _READS_SHAPE_ONLY:
            return func(*args, **kwargs)
        if name in _WRITES:
            result = func(*args, **kwargs)
            self._assign(result, self._converted(args[1] if len(args) > 1 else 0.0, result.dtype))
            return result
        if func._schema.is_mutable:
            if not hasattr(torch.ops.aten, name[:-1]) or not name.endswith("_"):
                raise Untraceable(f"it has {name} write to an argument, as out= does")
            with self:
                return args[0].copy_(getattr(torch.ops.aten, name[:-1])(*args, **kwargs))
        result = func(*args, **kwargs)
        found = self._by_rule(func, name, args, kwargs, result)
        if found is not None:
            for tensor, symbols in zip(_tensors(result), tree_leaves(found), strict=True):
                self._assign(tensor, symbols)
            return result
        if func.namespace != "aten" or func not in decomposition_table:
            raise Untraceable(f"it needs the operation {name}")
        with self:
            return decomposition_table[func](*args, **kwargs)

    def _by_rule(self, func: Any, name: str, args: Any, kwargs: dict[str, Any], result: Any) -> Any:
        """The symbols of the result, or None if the operation has no rule."""
        if any(each.is_complex() for each in _tensors(result)):
            raise Untraceable("it uses complex numbers")
        if name in ("_to_copy", "convert_element_type"):
            return self._converted(args[0], result.dtype)
        if func.namespace != "aten":
            return None
        if name in MOVES:
            return self._moved(func, name, args, kwargs)
        on_flags = isinstance(result, Tensor) and result.dtype == torch.bool
        if on_flags:
            name = "logical_or" if name == "add" else name.replace("bitwise", "logical")
        if name not in RULES:
            return None
        kwargs = {key: each for key, each in kwargs.items() if key != "dtype"}
        args, kwargs = tree_map_only(Tensor, self.symbols, (args, kwargs))
        return RULES[name](*args, **kwargs)

    def _moved(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Symbols:
        def slots(each: Any) -> Any:
            if isinstance(each, list | tuple):
                return list(map(slots, each))
            if isinstance(each, Tensor):
                return torch.from_numpy(self.symbols(each).slots)
            return int(self._tape.symbols(each).slots)

        if name == "index_put":
            target, (mask, *others), value, *accumulate = args
            if any(accumulate):
                raise Untraceable("it accumulates by index")
            if self.reaches(mask) and mask.dtype == torch.bool and not others and not value.ndim:
                mask = mask.reshape(*mask.shape, *[1] * (target.ndim - mask.ndim))
                return apply("where", *map(self.symbols, (mask, value, target)))
        if self.reaches([each for place, each in enumerate(args) if place not in MOVES[name]]):
            raise Untraceable("it indexes by values that it has computed")
        args = [slots(each) if place in MOVES[name] else each for place, each in enumerate(args)]
        return Symbols(self._tape, func(*args, **kwargs).numpy())

    def _converted(self, source: Tensor | float, dtype: torch.dtype) -> Symbols:
        """All numbers are kept in double precision, so a cast to single changes nothing."""
        source = source if isinstance(source, Tensor) else torch.tensor(source, dtype=dtype)
        found = self.symbols(source)
        if dtype.is_floating_point or source.dtype in (dtype, torch.bool):
            return found
        return truth(found) if dtype == torch.bool else apply("trunc", found)

    def _shadow(self, tensor: Tensor) -> Tensor:
        """A storage that the inputs have not reached gives weights, with the values it has now."""
        storage = tensor.untyped_storage()
        if storage in self._shadows:
            return self._shadows[storage]
        values = torch.empty(0, dtype=tensor.dtype).set_(storage).double().numpy()
        return torch.from_numpy(self._tape.symbols(values).slots)

    def _assign(self, tensor: Tensor, symbols: Symbols) -> None:
        storage = tensor.untyped_storage()
        if storage not in self._shadows:
            size = storage.nbytes() // tensor.element_size()
            whole = size == tensor.numel()
            self._shadows[storage] = (
                torch.empty(size, dtype=torch.int64) if whole else self._shadow(tensor)
            )
        _view(self._shadows[storage], tensor).copy_(torch.from_numpy(np.array(symbols.slots)))


def _view(shadow: Tensor, tensor: Tensor) -> Tensor:
    return shadow.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def _is_composite(func: Any) -> bool:
    """Whether torch defines the operation by others."""
    return torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), "CompositeImplicitAutograd")


class _Exits(TorchFunctionMode):
    """Notices values that leave torch by no operation, which would be taken for weights."""

    def __init__(self, recorder: _Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _LEAVES_TORCH and self._recorder.reaches(args):
            self._recorder.fail("a tensor's value leaves torch, as it does for numpy")
        lists = [each for each in args if isinstance(each, list | tuple)]
        if func in _READS_LISTS and self._recorder.reaches(lists):
            self._recorder.fail("it makes a tensor from a list of tensors, as torch.stack would")
        return func(*args, **(kwargs or {}))
