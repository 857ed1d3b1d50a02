"""SIMD kernels for neighbourhoods that are defined by mass, among a few hundred weighted entries.

Rows are float32, of length `get_padded_length`. The bit pattern of a distance is monotonic in its
value, so a radius is found by narrowing a range of bit patterns. Each step is one vector pass,
whereas a sort would branch on every entry. A neighbourhood is a `Ball`, never a list of indices.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from odavg_stream.core.jit import kernel
from odavg_stream.core.simd import LANES, VectorBuilder, intrinsic

_BLOCK = 2 * LANES  # distances accumulated at once, in registers
_ROW_PADDING = 16  # padding at the end of a row, so that rows map to different cache sets
MAX_ENTRIES = 1 << 14  # an entry's index must fit in the low bits of its distance
_TIE: Any = np.float32(1e-4)  # smaller distances tie with 0
_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_FLOATS, _INTS = ir.VectorType(_FLOAT, LANES), ir.VectorType(_INT, LANES)
_FABS, _FMA, _UMIN = f"fabs.v{LANES}f32", f"fmuladd.v{LANES}f32", f"umin.v{LANES}i32"

# Inner radius, outer radius, and the fraction of mass that counts for entries between the two.
Ball = tuple[Any, Any, Any]


def _call_llvm(builder: Any, name: str, result: Any, *arguments: Any, **options: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}")
    return builder.call(function, arguments, **options)


def _select_extreme(builder: Any, left: Any, order: str, right: Any) -> Any:
    """Return the smaller of each pair of floats for "<", and the larger for ">"."""
    return builder.select(builder.fcmp_ordered(order, left, right), left, right)


def _get_used_length(builder: Any, row: Any) -> Any:
    size = builder.extract_value(row.shape, 0)
    return builder.sub(size, size.type(_ROW_PADDING))


def _sum_row(builder: Any, row: Any, n_sums: int, add_terms: Callable[..., Any]) -> list[Any]:
    """Emit a pass over `row`, in which `add_terms(index, *sums)` returns the new sums."""
    size = _get_used_length(builder, row)
    sums = [cgutils.alloca_once_value(builder, _FLOATS(None)) for _ in range(n_sums)]
    with cgutils.for_range_slice(builder, size.type(0), size, size.type(LANES)) as (j, _):
        for total, value in zip(sums, add_terms(j, *map(builder.load, sums)), strict=True):
            builder.store(value, total)
    name = f"vector.reduce.fadd.v{LANES}f32"
    return [
        _call_llvm(builder, name, _FLOAT, _FLOAT(-0.0), builder.load(total), fastmath=("reassoc",))
        for total in sums
    ]


@intrinsic
def _add_block_distances(
    typing: Any, coordinates: Any, query: Any, n_numeric: Any, distances: Any, start: Any
) -> Any:
    """Run `add_distances` for one block."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vectors = VectorBuilder(context, builder, signature, arguments)
        coordinates, query, n_numeric, distances, start = vectors.arguments
        halves = [start, builder.add(start, start.type(LANES))]
        totals = [cgutils.alloca_once_value(builder, vectors.load(distances, j)) for j in halves]
        bounds = start.type(0), n_numeric, builder.extract_value(query.shape, 0)
        for capped in False, True:
            with cgutils.for_range(builder, bounds[capped + 1], bounds[capped]) as loop:
                point, limit = (vectors.load_broadcast(query, loop.index, k) for k in (0, 1))
                for j, total in zip(halves, totals, strict=True):
                    term = builder.fsub(point, vectors.load(coordinates, loop.index, j))
                    term, value = _call_llvm(builder, _FABS, _FLOATS, term), builder.load(total)
                    if capped:
                        value = builder.fadd(value, _select_extreme(builder, term, "<", limit))
                    else:  # runs on the multiply units, in parallel with the subtraction
                        value = _call_llvm(builder, _FMA, _FLOATS, term, limit, value)
                    builder.store(value, total)
        for j, total in zip(halves, totals, strict=True):
            builder.store(builder.load(total), vectors.get_vector_pointer(distances, j), align=4)

    return types.void(coordinates, query, types.int64, distances, types.int64), emit


@intrinsic
def find_nearest(typing: Any, distances: Any) -> Any:
    """Return the index of the smallest distance, or of an earlier one within 0.2% of it."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vectors = VectorBuilder(context, builder, signature, arguments)
        (distances,) = vectors.arguments
        size = _get_used_length(builder, distances)
        minimum = cgutils.alloca_once_value(builder, _INTS([-1] * LANES))
        with cgutils.for_range_slice(builder, size.type(0), size, size.type(LANES)) as (j, _):
            bits = builder.bitcast(vectors.load(distances, j), _INTS)
            indices = builder.or_(vectors.broadcast(builder.trunc(j, _INT)), _INTS([*range(LANES)]))
            keys = builder.or_(builder.and_(bits, _INTS([-MAX_ENTRIES] * LANES)), indices)
            builder.store(_call_llvm(builder, _UMIN, _INTS, keys, builder.load(minimum)), minimum)
        key = _call_llvm(builder, f"vector.reduce.{_UMIN}", _INT, builder.load(minimum))
        return builder.zext(builder.and_(key, _INT(MAX_ENTRIES - 1)), size.type)

    return types.int64(distances), emit


@intrinsic
def _sum_masses(typing: Any, distances: Any, masses: Any, radii: Any) -> Any:
    """Return the summed mass of the entries within each of a tuple of radii."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vectors = VectorBuilder(context, builder, signature, arguments)
        distances, masses, radii_tuple = vectors.arguments
        limits = list(map(vectors.broadcast, cgutils.unpack_tuple(builder, radii_tuple)))

        def add_terms(j: Any, *sums: Any) -> list[Any]:
            distance, mass = vectors.load(distances, j), vectors.load(masses, j)
            return [
                builder.select(
                    builder.fcmp_ordered("<=", distance, limit), builder.fadd(total, mass), total
                )
                for limit, total in zip(limits, sums, strict=True)
            ]

        sums = _sum_row(builder, distances, len(limits), add_terms)
        return context.make_tuple(builder, radii, sums)

    return radii(distances, masses, radii), emit


@intrinsic
def sum_lof_terms(
    _: Any, distances: Any, masses: Any, k_distances: Any, densities: Any, ball: Any, offset: Any
) -> Any:
    """Return a ball's mass, and its mass-weighted sums of reachability and of density.

    `offset` is added to every distance, but does not affect which entries are in the ball.
    """
    result = types.UniTuple(types.float32, 3)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vectors = VectorBuilder(context, builder, signature, arguments)
        distances, masses, k_distances, densities, ball, offset = vectors.arguments
        numbers = [*cgutils.unpack_tuple(builder, ball), offset]
        inner, outer, share, offset = map(vectors.broadcast, numbers)

        def add_terms(j: Any, *sums: Any) -> list[Any]:
            distance, mass = vectors.load(distances, j), vectors.load(masses, j)
            is_inner = builder.fcmp_ordered("<=", distance, inner)
            weight = builder.select(is_inner, mass, builder.fmul(mass, share))
            k_distance, density = vectors.load(k_distances, j), vectors.load(densities, j)
            reach = _select_extreme(builder, k_distance, ">", builder.fadd(distance, offset))
            terms = weight, builder.fmul(weight, reach), builder.fmul(weight, density)
            inside = builder.fcmp_ordered("<=", distance, outer)
            return [
                builder.select(inside, builder.fadd(total, term), total)
                for total, term in zip(sums, terms, strict=True)
            ]

        return context.make_tuple(builder, result, _sum_row(builder, distances, 3, add_terms))

    return result(distances, masses, k_distances, densities, result, types.float32), emit


def get_padded_length(n_entries: int) -> int:
    """Return the length of a row for `n_entries`."""
    return -(-n_entries // _BLOCK) * _BLOCK + _ROW_PADDING


@kernel(inline="always")
def add_distances(
    coordinates: np.ndarray, query: np.ndarray, n_numeric: int, distances: np.ndarray, parity: int
) -> None:
    """Add the Manhattan distance from `query` to each entry to `distances`.

    `coordinates` and `query` have a row per axis. A row of `query` is its coordinate and either a
    weight of 0 or 1, on the first `n_numeric` axes, or the maximum difference. The direction of the
    pass alternates with `parity`, so that it starts on cached data.
    """
    last = len(distances) - _ROW_PADDING - _BLOCK
    for start in range(0, last + 1, _BLOCK):
        block = last - start if parity & 1 else start
        _add_block_distances(coordinates, query, n_numeric, distances, block)


@kernel(inline="always")
def _to_bits(radius: float) -> Any:
    return np.float32(max(radius, _TIE)).view(np.int32)


@kernel(inline="always")
def _to_radius(bits: int) -> Any:
    return np.int32(bits).view(np.float32)


@kernel(_nrt=False, forceinline=True, no_cpython_wrapper=True)
def find_ball(
    distances: np.ndarray, masses: np.ndarray, target: float, lower: float, upper: float, steps: int
) -> Ball:
    """Return the ball that holds the `target` mass, with a radius from `lower` to `upper`.

    Each step narrows the range to a quarter. The entries in the final range, including ties, share
    the remaining mass.
    """
    low, high = _to_bits(lower) - 1, _to_bits(upper)
    required = np.float32(target)
    within_low, (within_high,) = np.float32(0), _sum_masses(distances, masses, (_to_radius(high),))
    for _ in range(steps):
        quarter = (high - low + 3) >> 2
        cuts = low + quarter, min(low + 2 * quarter, high), min(low + 3 * quarter, high)
        first, second, third = _sum_masses(
            distances, masses, (_to_radius(cuts[0]), _to_radius(cuts[1]), _to_radius(cuts[2]))
        )
        for within in first, second, third:
            within_low = within if within < required else within_low
        for within in third, second, first:
            within_high = within if within >= required else within_high
        low += quarter * ((first < required) + (second < required) + (third < required))
        high = min(low + quarter, high)
    share = min((required - within_low) / (within_high - within_low), np.float32(1))
    # Distances under `lower` are not resolved, so they share the mass of the first quarter.
    return _to_radius(low) if within_low > 0 else np.float32(-1), _to_radius(high), share
