"""What numba lacks: raw loads and stores, prefetching, and CPython's float spelling.

The kernels pass plain addresses because arrays are reference-counted at each call, which would
cost more than the work on a value.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

I8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
WORD = types.int64


def _unary(result: Any, argument: Any, emit: Callable[[Any, Any], Any]) -> Any:
    def define(_context: Any, _value: Any) -> Any:
        return result(argument), lambda _c, builder, _s, args: emit(builder, args[0])

    return intrinsic(define)


def _binary(emit: Callable[[Any, Any, Any], Any]) -> Any:
    def define(_context: Any, _left: Any, _right: Any) -> Any:
        return WORD(WORD, WORD), lambda _c, builder, _s, args: emit(builder, *args)

    return intrinsic(define)


def _load(width: Any) -> Any:
    return _unary(WORD, WORD, lambda b, at: b.zext(b.load(b.inttoptr(at, width.as_pointer()), align=1), I64))


def _store(width: Any) -> Any:
    def emit(builder: Any, at: Any, value: Any) -> Any:
        builder.store(builder.trunc(value, width), builder.inttoptr(at, width.as_pointer()), align=1)
        return value

    return _binary(emit)


def _emit_prefetch(builder: Any, at: Any) -> Any:
    signature = ir.FunctionType(ir.VoidType(), [I8.as_pointer(), I32, I32, I32])
    function = builder.module.declare_intrinsic("llvm.prefetch", [I8.as_pointer()], signature)
    builder.call(function, [builder.inttoptr(at, I8.as_pointer()), I32(0), I32(3), I32(1)])
    return at


load8, load32, load64 = _load(I8), _load(I32), _load(I64)
store8, store32, store64 = _store(I8), _store(I32), _store(I64)
as_index = _unary(types.uint64, WORD, lambda _, word: word)  # spares the check for a negative index
address = _unary(WORD, types.uint64, lambda _, word: word)  # of `array.ctypes.data`
prefetch = _unary(WORD, WORD, _emit_prefetch)
swap_bytes = _unary(WORD, WORD, lambda builder, word: builder.bswap(word))
trailing_zeros = _unary(WORD, WORD, lambda builder, word: builder.cttz(word, ir.IntType(1)(0)))
float_of_bits = _unary(types.float64, WORD, lambda builder, word: builder.bitcast(word, ir.DoubleType()))
bits_of_float = _unary(WORD, types.float64, lambda builder, number: builder.bitcast(number, I64))
# On int64 as if unsigned: numba makes a float of any sum of a signed and an unsigned integer.
shift_right = _binary(lambda builder, word, bits: builder.lshr(word, bits))
divide = _binary(lambda builder, word, by: builder.udiv(word, by))

# These need the GIL, which no kernel releases.
text_to_float = types.ExternalFunction("PyOS_string_to_double", types.float64(WORD, WORD, WORD))
float_to_text = types.ExternalFunction(
    "PyOS_double_to_string", WORD(types.float64, types.int8, types.int32, types.int32, WORD)
)
free_text = types.ExternalFunction("PyMem_Free", types.void(WORD))
