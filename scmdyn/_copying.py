"""Copies of a user's objects, on which their later changes have no effect."""

import dis
import sysconfig
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import cached_property, partial
from numbers import Number
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, TypeVar

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

Value = TypeVar("Value")
Memo = dict[int, Any]  # as `deepcopy` keeps it: each copy, by the id of its original

_LIBRARIES = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"))


def copied(value: Value, memo: Memo | None = None) -> Value:
    """A deep copy, whose tensors are cut from the computations that made them."""
    with _Detaching():
        return deepcopy(value, memo)


def captured(value: Any, memo: Memo) -> Any:
    """A copy that for a function takes in the variables that it reads.

    Classes, Python's modules and what cannot be copied, such as an open file, stay shared.
    """
    if id(value) in memo:
        return memo[id(value)]
    if isinstance(value, FunctionType | _Closure):
        return _Closure(value, memo)
    if isinstance(value, ModuleType):
        return value
    if type(value) is partial:
        function, *positional = (captured(each, memo) for each in (value.func, *value.args))
        keywords = {name: captured(each, memo) for name, each in value.keywords.items()}
        return memo.setdefault(id(value), partial(function, *positional, **keywords))
    earlier = set(memo)
    try:
        return copied(value, memo)
    except Exception:  # a user's object may refuse in any way, and leave a half-made copy
        for key in memo.keys() - earlier - {id(memo)}:
            del memo[key]
        return value


def weights_in(memo: Memo) -> list[Tensor]:
    """The parameters and buffers of every torch module that was copied, in the order met."""
    modules = [each for each in memo.values() if isinstance(each, nn.Module)]
    weights = {id(w): w for module in modules for w in (*module.parameters(), *module.buffers())}
    return list(weights.values())


class _Detaching(TorchFunctionMode):
    """`deepcopy` refuses a tensor that has a gradient."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is Tensor.__deepcopy__:
            return args[0].detach().clone()
        return func(*args, **(kwargs or {}))


class _Closure:
    """A function with its own copies of its free variables, its defaults and its globals.

    It is no plain function, because one of those travels to a worker by its name alone.
    """

    def __init__(self, given: "FunctionType | _Closure", memo: Memo) -> None:
        memo[id(given)] = self  # it may call itself
        self.__wrapped__: FunctionType = given.__wrapped__ if isinstance(given, _Closure) else given
        self.__name__: str = given.__name__
        function: Any = given._function if isinstance(given, _Closure) else given
        code, scope = function.__code__, function.__globals__
        # A library's globals are its machinery, and no setting of the user's.
        names = () if code.co_filename.startswith(_LIBRARIES) else _global_names(code)
        self._globals = {name: captured(scope[name], memo) for name in names if name in scope}
        cells = map(_contents, function.__closure__ or ())
        self._cells = [[captured(each, memo) for each in cell] for cell in cells]
        self._defaults = tuple(captured(each, memo) for each in function.__defaults__ or ())
        keywords = function.__kwdefaults__ or {}
        self._keywords = {name: captured(each, memo) for name, each in keywords.items()}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __getstate__(self) -> dict[str, Any]:
        """What stayed shared may not travel, and the function finds it again by itself."""
        state = {name: each for name, each in vars(self).items() if name != "_function"}
        own = {
            name: each
            for name, each in self._globals.items()
            if isinstance(each, Number | str | tuple)
            or each is not self.__wrapped__.__globals__.get(name)
        }
        return state | {"_globals": own}

    @cached_property
    def _function(self) -> FunctionType:
        original = self.__wrapped__
        cells = tuple(CellType(*cell) for cell in self._cells)
        scope = original.__globals__ | self._globals
        function = FunctionType(original.__code__, scope, self.__name__, self._defaults, cells)
        function.__kwdefaults__ = self._keywords
        return function


def _global_names(code: CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _global_names(inner)


def _contents(cell: CellType) -> list[Any]:
    """Nothing, if the variable has no value yet."""
    try:
        return [cell.cell_contents]
    except ValueError:
        return []
