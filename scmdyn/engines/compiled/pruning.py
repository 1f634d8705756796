"""Leaves the optional kernels out of the engine for plain scenes, before numba gives them types."""

from typing import Any

from numba.core import ir, types
from numba.core.analysis import compute_cfg_from_blocks
from numba.core.compiler import Compiler
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.ir_utils import build_definitions
from numba.core.untyped_passes import FixupArgs

_REACHED = "A plain scene reached an optional kernel."


class Pruning(Compiler):
    """A `pipeline_class`. A function serves a plain scene if it is given None as `general`."""

    def define_pipelines(self) -> list[Any]:
        (passes,) = super().define_pipelines()
        passes.add_pass_after(_LeaveOut, FixupArgs)
        passes.finalize()
        return [passes]


@register_pass(mutates_CFG=True, analysis_only=False)
class _LeaveOut(FunctionPass):
    """Ends each block with an error where it names an optional kernel."""

    _name = "scmdyn_leave_out"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        if not any(map(_is_plain, state.func_ir.arg_names, state.args)):
            return False
        blocks = state.func_ir.blocks
        for block in blocks.values():
            for index, statement in enumerate(block.body):
                if _names_optional(statement):
                    error = ir.StaticRaise(AssertionError, (_REACHED,), statement.loc)
                    block.body[index:] = [error]
                    break
        for label in compute_cfg_from_blocks(blocks).dead_nodes():
            del blocks[label]
        state.func_ir._definitions = build_definitions(blocks)
        return True


def _is_plain(name: str, kind: Any) -> bool:
    if isinstance(kind, types.NamedTuple):
        return any(map(_is_plain, kind.fields, kind.types))
    return name == "general" and kind == types.none


def _names_optional(statement: Any) -> bool:
    named = isinstance(statement, ir.Assign) and isinstance(statement.value, ir.Global)
    return named and getattr(statement.value.value, "is_optional", False) is True
