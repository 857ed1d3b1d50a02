"""Operations that numba's Python subset lacks."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from odavg_stream.core.simd import LANES, VectorBuilder, intrinsic


@intrinsic
def shift_right(typing: Any, array: Any, count: Any) -> Any:
    """Move the first `count` items of a contiguous `array` one index up, with `memmove`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        view = context.make_array(array)(context, builder, arguments[0])
        target = builder.gep(view.data, [cgutils.intp_t(1)])
        cgutils.raw_memmove(builder, target, view.data, arguments[1], view.itemsize)

    return (types.none(array, types.intp), emit) if array.layout == "C" else None


@intrinsic
def find_at_least(typing: Any, codes: Any, start: Any, limit: Any) -> Any:
    """Return a bit for each of the `LANES` int16 `codes` from `start` that is at least `limit`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vectors = VectorBuilder(context, builder, signature, arguments)
        codes, start, limit = vectors.arguments
        values = builder.load(vectors.get_vector_pointer(codes, start), align=2)
        passed = builder.icmp_signed(">=", values, vectors.broadcast(limit))
        return builder.zext(builder.bitcast(passed, ir.IntType(LANES)), cgutils.intp_t)

    return types.intp(codes, types.intp, types.int16), emit


@intrinsic
def count_bits(typing: Any, mask: Any) -> Any:
    """Return the number of set bits."""
    return types.intp(types.intp), lambda _, builder, __, arguments: builder.ctpop(arguments[0])


@intrinsic
def release_gil(typing: Any) -> Any:
    """Release the GIL, and return the thread state that `acquire_gil` takes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ptrtoint(context.get_python_api(builder).save_thread(), cgutils.intp_t)

    return types.intp(), emit


@intrinsic
def acquire_gil(typing: Any, thread_state: Any) -> Any:
    """Undo `release_gil`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = builder.inttoptr(arguments[0], cgutils.voidptr_t)
        context.get_python_api(builder).restore_thread(pointer)

    return types.none(types.intp), emit
