"""The two inner loops of the neighbour search, written with LLVM's portable vector types.

They keep their sums in registers, which numba's vectorizer does not do across an outer loop. They
only select candidates, so rounding is unconstrained. Arrays must be C-contiguous.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.cpython.unsafe import numbers

LANES = 32  # points in a leaf and queries in a group: two AVX-512 registers of float32
QUERY_BATCH = 4  # queries per load of a leaf; more would spill registers

# A kernel calls an intrinsic without its first parameter, which a type checker cannot know.
intrinsic: Any = extending.intrinsic
trailing_zeros: Any = numbers.trailing_zeros

_FUSE = ("contract",)
_INDEX = ir.IntType(64)


class VectorBuilder:
    """Emits operations on `LANES` numbers at a time."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self._builder = builder
        self.arguments = [
            context.make_array(kind)(context, builder, value)
            if isinstance(kind, types.Array)
            else value
            for kind, value in zip(signature.args, arguments, strict=True)
        ]

    def get_pointer(self, array: Any, *index: Any) -> Any:
        """Return the address of one element."""
        offset = _INDEX(0)
        for size, i in zip(cgutils.unpack_tuple(self._builder, array.shape), index, strict=True):
            step = _INDEX(i) if isinstance(i, int) else i
            offset = self._builder.add(self._builder.mul(offset, size), step)
        return self._builder.gep(array.data, [offset])

    def get_vector_pointer(self, array: Any, *index: Any) -> Any:
        """Return the address of `LANES` elements, the first of them at `index`."""
        vector = ir.VectorType(array.data.type.pointee, LANES)
        return self._builder.bitcast(self.get_pointer(array, *index), vector.as_pointer())

    def load(self, array: Any, *index: Any) -> Any:
        return self._builder.load(self.get_vector_pointer(array, *index), align=4)

    def broadcast(self, value: Any) -> Any:
        """Return a vector with `value` in every lane."""
        blank, index = ir.VectorType(value.type, LANES)(ir.Undefined), ir.IntType(32)
        first = self._builder.insert_element(blank, value, index(0))
        return self._builder.shuffle_vector(first, blank, ir.VectorType(index, LANES)(None))

    def load_broadcast(self, array: Any, *index: Any) -> Any:
        return self.broadcast(self._builder.load(self.get_pointer(array, *index)))

    def allocate_sum(self, element: Any) -> Any:
        return cgutils.alloca_once_value(self._builder, ir.VectorType(element, LANES)(None))

    def add_square(self, total: Any, left: Any, right: Any) -> None:
        builder = self._builder
        difference = builder.fsub(left, right)
        square = builder.fmul(difference, difference, flags=_FUSE)
        builder.store(builder.fadd(builder.load(total), square, flags=_FUSE), total)

    def compare_lanes(self, values: Any, limits: Any) -> Any:
        """Return a bit per lane for `values <= limits`. NaN passes, so overflow loses no point."""
        passed = self._builder.fcmp_unordered("<=", values, limits)
        return self._builder.zext(self._builder.bitcast(passed, ir.IntType(LANES)), _INDEX)


@intrinsic
def compare_box(typing: Any, boxes: Any, node: Any, columns: Any, limits: Any) -> Any:
    """Return a bit for each query whose squared distance to a box is within its limit.

    All is float64: `boxes[node, feature]` is (low, high), `columns[feature]` the queries.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vectors = VectorBuilder(context, builder, signature, arguments)
        boxes, node, columns, limits = vectors.arguments
        total = vectors.allocate_sum(ir.DoubleType())
        with cgutils.for_range(builder, builder.extract_value(columns.shape, 0)) as loop:
            nearest = values = vectors.load(columns, loop.index, 0)
            for side, operator in enumerate("><"):
                bound = vectors.load_broadcast(boxes, node, loop.index, side)
                is_inside = builder.fcmp_ordered(operator, nearest, bound)
                nearest = builder.select(is_inside, nearest, bound)
            vectors.add_square(total, values, nearest)
        return vectors.compare_lanes(builder.load(total), vectors.load(limits, 0))

    return types.int64(boxes, types.int64, columns, limits), emit


@intrinsic
def compare_leaf(
    typing: Any, leaves: Any, leaf: Any, queries: Any, lanes: Any, limits: Any, squares: Any
) -> Any:
    """Write the squared distances from `QUERY_BATCH` queries to a leaf's points to `squares`.

    All is float32: `leaves[leaf, feature]` are the points, `queries[lanes[i]]` the queries.
    Returns for each query a bit for each point that is within `limits[lanes[i]]`.
    """
    result = types.UniTuple(types.int64, QUERY_BATCH)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vectors = VectorBuilder(context, builder, signature, arguments)
        leaves, leaf, queries, lanes, limits, squares = vectors.arguments
        chosen = [builder.load(vectors.get_pointer(lanes, i)) for i in range(QUERY_BATCH)]
        totals = [vectors.allocate_sum(ir.FloatType()) for _ in chosen]
        with cgutils.for_range(builder, builder.extract_value(queries.shape, 1)) as loop:
            points = vectors.load(leaves, leaf, loop.index, 0)
            for lane, total in zip(chosen, totals, strict=True):
                vectors.add_square(total, points, vectors.load_broadcast(queries, lane, loop.index))
        masks = []
        for i, (lane, total) in enumerate(zip(chosen, totals, strict=True)):
            builder.store(builder.load(total), vectors.get_vector_pointer(squares, i, 0), align=4)
            limit = vectors.load_broadcast(limits, lane)
            masks.append(vectors.compare_lanes(builder.load(total), limit))
        return context.make_tuple(builder, result, masks)

    return result(leaves, types.int64, queries, lanes, limits, squares), emit


def allocate_aligned(*shape: int) -> np.ndarray:
    """Return an uninitialized float32 array on a cache line, for aligned vector loads."""
    size = math.prod(shape)
    padded = np.empty(size + 16, np.float32)
    start = -padded.ctypes.data % 64 // 4
    return padded[start : start + size].reshape(shape)
