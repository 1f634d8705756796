"""Lets a numba kernel call compiled code by its address, so that no kernel depends on that code."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic


@intrinsic
def call_at(typing: Any, code: Any, weights: Any, memory: Any, inputs: Any, outputs: Any) -> Any:
    """`code(&memory[inputs], weights, &memory[outputs])`, where the first two are addresses."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        code, weights, memory, inputs, outputs = arguments
        data = context.make_array(signature.args[2])(context, builder, memory).data
        kind = ir.FunctionType(ir.VoidType(), [data.type] * 3)
        pointers = [
            builder.gep(data, [inputs]),
            builder.inttoptr(weights, data.type),
            builder.gep(data, [outputs]),
        ]
        builder.call(builder.inttoptr(code, kind.as_pointer()), pointers)
        return context.get_dummy_value()

    return types.none(code, weights, memory, inputs, outputs), generate
