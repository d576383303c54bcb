"""Products and transposes of short vectors, which numba's own loops would take one number at a time.

They are written in LLVM's portable vector types, so they compile for any processor.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fwfm.compiled.intrinsics import I8, I32, WORD

BYTE_LANES = 16  # numbers in a block of `byte_dots`
FLOAT_LANES = 4  # and of `float_dot` and `transpose_block`


def _load_block(builder: Any, start: Any, block: Any, element: Any, lanes: int) -> Any:
    blocks = builder.inttoptr(start, ir.VectorType(element, lanes).as_pointer())
    return builder.load(builder.gep(blocks, [block]), align=1)


def _pair_sums(builder: Any, left: Any, right: Any, count: int) -> Any:
    """The sums of the first `count` neighbouring pairs in two vectors laid end to end."""
    picks = (ir.Constant(ir.VectorType(I32, count), list(range(first, 2 * count, 2))) for first in (0, 1))
    return builder.add(*(builder.shuffle_vector(left, right, pick) for pick in picks))


def _emit_byte_dots(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    shorts, rows, blocks = args
    half = BYTE_LANES // 2
    wide = ir.VectorType(I32, BYTE_LANES)
    totals = [cgutils.alloca_once_value(builder, ir.VectorType(I32, half)(None)) for _ in range(4)]
    with cgutils.for_range(builder, blocks) as loop:
        shared = builder.sext(_load_block(builder, shorts, loop.index, ir.IntType(16), BYTE_LANES), wide)
        for place, total in enumerate(totals):
            row = _load_block(builder, builder.extract_value(rows, place), loop.index, I8, BYTE_LANES)
            products = builder.mul(shared, builder.sext(row, wide))
            pairs = _pair_sums(builder, products, products, half)  # with the product, one instruction
            builder.store(builder.add(builder.load(total), pairs), total)
    first, second, third, fourth = map(builder.load, totals)
    sums = _pair_sums(
        builder, _pair_sums(builder, first, second, half), _pair_sums(builder, third, fourth, half), half
    )
    sums = _pair_sums(builder, sums, sums, 4)
    results = [builder.extract_element(sums, I32(place)) for place in range(4)]
    return context.make_tuple(builder, signature.return_type, results)


def _emit_float_dot(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
    doubles, floats, blocks = args
    wide = ir.VectorType(ir.DoubleType(), FLOAT_LANES)
    total = cgutils.alloca_once_value(builder, wide(None))
    with cgutils.for_range(builder, blocks) as loop:
        left = _load_block(builder, doubles, loop.index, ir.DoubleType(), FLOAT_LANES)
        right = builder.fpext(_load_block(builder, floats, loop.index, ir.FloatType(), FLOAT_LANES), wide)
        builder.store(builder.fadd(builder.load(total), builder.fmul(left, right)), total)
    first, second, third, fourth = (builder.extract_element(builder.load(total), I32(at)) for at in range(4))
    return builder.fadd(builder.fadd(first, third), builder.fadd(second, fourth))


def _emit_transpose_block(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
    sources, target, stride = args
    block = ir.VectorType(ir.FloatType(), FLOAT_LANES)
    rows = [
        _load_block(builder, builder.extract_value(sources, place), I32(0), ir.FloatType(), FLOAT_LANES)
        for place in range(FLOAT_LANES)
    ]
    for _ in range(2):  # interleaving twice turns rows into columns
        rows = [
            builder.shuffle_vector(rows[place], rows[place + 2], ir.Constant(ir.VectorType(I32, 4), picks))
            for place in (0, 1)
            for picks in ([0, 4, 1, 5], [2, 6, 3, 7])
        ]
    for column in rows:
        builder.store(column, builder.inttoptr(target, block.as_pointer()), align=1)
        target = builder.add(target, stride)
    return context.get_dummy_value()


def _type_transpose_block(_context: Any, _sources: Any, _target: Any, _stride: Any) -> Any:
    return types.void(types.UniTuple(WORD, 4), WORD, WORD), _emit_transpose_block


def _type_byte_dots(_context: Any, _shorts: Any, _rows: Any, _blocks: Any) -> Any:
    return types.UniTuple(types.int32, 4)(WORD, types.UniTuple(WORD, 4), WORD), _emit_byte_dots


def _type_float_dot(_context: Any, _doubles: Any, _floats: Any, _blocks: Any) -> Any:
    return types.float64(WORD, WORD, WORD), _emit_float_dot


# Each takes two operands and their length in blocks.
byte_dots: Any = intrinsic(_type_byte_dots)  # of one int16 vector with each of four int8 vectors
float_dot: Any = intrinsic(_type_float_dot)  # of a float64 vector with a float32 one

# Writes the columns of four float32 blocks, the first at `target` and the others `stride` bytes apart.
transpose_block: Any = intrinsic(_type_transpose_block)
