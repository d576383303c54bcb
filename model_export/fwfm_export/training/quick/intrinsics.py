"""What the quick step needs and numba lacks: sums of short vectors, BLAS on views, and shared counters."""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

FLOAT, I8, I32, I64 = ir.FloatType(), ir.IntType(8), ir.IntType(32), ir.IntType(64)
# numba vectorises only loops that are several times as long as an embedding.
LANE_COUNTS = (8, 2, 1)

# SciPy's BLAS picks its instructions at run time, so kernels that were compiled for any processor stay quick.
binding.add_symbol("fwfm_sgemm", get_cython_function_address("scipy.linalg.cython_blas", "sgemm"))


def _array(context: Any, builder: Any, signature: Any, args: Any, place: int) -> Any:
    return context.make_array(signature.args[place])(context, builder, args[place])


def _repeated(builder: Any, number: Any, lanes: int) -> Any:
    vector = ir.Constant(ir.VectorType(FLOAT, lanes), None)
    for lane in range(lanes):
        vector = builder.insert_element(vector, number, I32(lane))
    return vector


def _lanes_at(builder: Any, vector: Any, index: Any, lanes: int) -> Any:
    return builder.bitcast(builder.gep(vector.data, [index]), ir.VectorType(FLOAT, lanes).as_pointer())


def _emit_add_scaled(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    out, first, second = (_array(context, builder, signature, args, place) for place in (0, 1, 3))
    start = I64(0)
    for lanes in LANE_COUNTS:
        end = builder.and_(out.nitems, I64(-lanes))
        factor = _repeated(builder, args[2], lanes)
        with cgutils.for_range_slice(builder, start, end, I64(lanes)) as (index, _):
            target, left, right = (_lanes_at(builder, each, index, lanes) for each in (out, first, second))
            scaled = builder.fmul(factor, builder.load(right, align=4))
            builder.store(builder.fadd(builder.load(left, align=4), scaled), target, align=4)
        start = end
    return context.get_dummy_value()


@intrinsic  # type: ignore[untyped-decorator]
def add_scaled(_context: Any, out: Any, first: Any, factor: Any, second: Any) -> Any:
    """out = first + factor × second, for contiguous float32 vectors. Only the length of `out` counts."""
    return types.void(out, first, types.float32, second), _emit_add_scaled


def _emit_sum_of_squares(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    vector = _array(context, builder, signature, args, 0)
    total = FLOAT(0)
    start = I64(0)
    for lanes in LANE_COUNTS:
        end = builder.and_(vector.nitems, I64(-lanes))
        sums = cgutils.alloca_once_value(builder, _repeated(builder, FLOAT(0), lanes))
        with cgutils.for_range_slice(builder, start, end, I64(lanes)) as (index, _):
            numbers = builder.load(_lanes_at(builder, vector, index, lanes), align=4)
            builder.store(builder.fadd(builder.load(sums), builder.fmul(numbers, numbers)), sums)
        for lane in range(lanes):
            total = builder.fadd(total, builder.extract_element(builder.load(sums), I32(lane)))
        start = end
    return total


@intrinsic  # type: ignore[untyped-decorator]
def sum_of_squares(_context: Any, vector: Any) -> Any:
    return types.float32(vector), _emit_sum_of_squares


@intrinsic  # type: ignore[untyped-decorator]
def part(_context: Any, vector: Any, start: Any, length: Any) -> Any:
    """`length` numbers of a contiguous vector from `start` on. A slice's checks cost more than using them."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        view = _array(context, builder, signature, args, 0)
        view.data = builder.gep(view.data, [args[1]])
        view.nitems = args[2]
        view.shape = cgutils.pack_array(builder, [args[2]])
        return view._getvalue()

    return vector(vector, types.int64, types.int64), emit


def _emit_multiply(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """BLAS is column-major, so it is asked for outᵀ = rightᵀ leftᵀ."""
    out, left, right = (_array(context, builder, signature, args, place) for place in range(3))

    def by_reference(value: Any) -> Any:
        return cgutils.alloca_once_value(builder, value)

    def size(array: Any, axis: int) -> Any:
        return by_reference(builder.trunc(builder.extract_value(array.shape, axis), I32))

    def matrix(array: Any) -> list[Any]:
        stride = builder.udiv(builder.extract_value(array.strides, 0), array.itemsize)
        return [array.data, by_reference(builder.trunc(stride, I32))]

    arguments = [
        by_reference(builder.select(args[3], I8(ord("T")), I8(ord("N")))),
        by_reference(I8(ord("N"))),
        size(out, 1),
        size(out, 0),
        size(left, 1),
        by_reference(FLOAT(1)),
        *matrix(right),
        *matrix(left),
        by_reference(FLOAT(0)),
        *matrix(out),
    ]
    shape = ir.FunctionType(ir.VoidType(), [each.type for each in arguments])
    builder.call(cgutils.get_or_insert_function(builder.module, shape, "fwfm_sgemm"), arguments)
    return context.get_dummy_value()


@intrinsic  # type: ignore[untyped-decorator]
def multiply(_context: Any, out: Any, left: Any, right: Any, transposed: Any) -> Any:
    """out = left @ right, or left @ right.T, for float32 matrices whose rows are contiguous."""
    return types.void(out, left, right, types.boolean), _emit_multiply


@intrinsic  # type: ignore[untyped-decorator]
def read_counter(_context: Any, counter: Any) -> Any:
    """A counter is an int64 array's first item. What a thread wrote before it raised one is seen after."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(_array(context, builder, signature, args, 0).data, "seq_cst", 8, typ=I64)

    return types.int64(counter), emit


@intrinsic  # type: ignore[untyped-decorator]
def raise_counter(_context: Any, counter: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.atomic_rmw("add", _array(context, builder, signature, args, 0).data, I64(1), "seq_cst")

    return types.int64(counter), emit


@intrinsic  # type: ignore[untyped-decorator]
def claim_counter(_context: Any, counter: Any, expected: Any) -> Any:
    """Raises the counter if no other thread has since it was read as `expected`, and says whether it did."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = _array(context, builder, signature, args, 0).data
        outcome = builder.cmpxchg(data, args[1], builder.add(args[1], I64(1)), "seq_cst")
        return builder.extract_value(outcome, 1)

    return types.boolean(counter, types.int64), emit


yield_processor = types.ExternalFunction("sched_yield", types.int32())
