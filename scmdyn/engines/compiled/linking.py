"""Compiles an inner kernel only as far as LLVM's IR, for the entry that calls it to finish.

numba optimises each function together with all that it calls, and makes machine code of them. A
kernel five calls deep would go through that five times, and only the last result is ever run.
"""

from typing import Any

import llvmlite.binding as llvm
from numba.core.codegen import JITCodeLibrary

from scmdyn.engines.compiled.pruning import Pruning


class ForLinking(Pruning):
    """A `pipeline_class` for functions that Python never calls."""

    def __init__(self, typingctx: Any, targetctx: Any, library: Any, *others: Any) -> None:
        super().__init__(typingctx, targetctx, _Library(targetctx.codegen(), "kernel"), *others)


class _Library(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        """Keeps the IR for callers, and leaves no function to make machine code of."""
        for function in self._final_module.functions:
            if not function.is_declaration and function.linkage == llvm.Linkage.external:
                function.linkage = llvm.Linkage.linkonce_odr
        self._shared_module = self._final_module.clone()
        passes = llvm.create_new_module_pass_manager()
        passes.add_global_dead_code_eliminate_pass()
        passes.run(self._final_module, self._codegen._pass_builder())
