"""The Triton programs. Each handles up to ``COLUMNS`` columns, ``EDGES`` edges at a time.

No program sums more than ``SEGMENT`` edges in a run, so a row of a million neighbours occupies
many programs and not one for long. The parts of a split row meet through atomic adds, so
``out`` is float32. The tables that a program reads may have 16 bits.
"""

# mypy: disable-error-code="no-untyped-def"
# Triton reads annotations as kernel types, so only the compile-time constants carry one.

import triton
import triton.language as tl

from .. import csr

EDGES = tl.constexpr(16)
SEGMENT = tl.constexpr(256)
SPLITS = tl.constexpr(8)
_BETA1, _BETA2, _EPSILON = (tl.constexpr(value) for value in (csr.BETA1, csr.BETA2, csr.EPSILON))
_STEP, _FIRST, _SECOND = map(tl.constexpr, (csr.HASH_STEP, csr.HASH_FIRST, csr.HASH_SECOND))


@triton.jit
def _columns(COLUMNS: tl.constexpr):
    return tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)


@triton.jit
def _block(col, value, start, stop, width, columns):
    """Offsets into a table, their mask, and the values, of the next ``EDGES`` edges."""
    edge = start + tl.arange(0, EDGES)
    other = tl.load(col + edge, edge < stop, 0).to(tl.int64)
    mask = (edge < stop)[:, None] & (columns < width)[None, :]
    offsets = other[:, None] * width + columns[None, :]
    return offsets, mask, tl.load(value + edge, edge < stop, 0.0)[:, None]


@triton.jit
def _segment_sum(col, value, x, start, end, width, columns, COLUMNS: tl.constexpr):
    total = tl.zeros((EDGES, COLUMNS), tl.float32)
    stop = tl.minimum(end, start + SEGMENT)
    while start < stop:
        offsets, mask, values = _block(col, value, start, stop, width, columns)
        total += values * tl.load(x + offsets, mask, 0.0).to(tl.float32)
        start += EDGES
    return tl.sum(total, 0)


@triton.jit
def heads(rowptr, col, value, x, scale, addend, add_scale, out, width, COLUMNS: tl.constexpr):
    """Store each row's first segment, with the folded add."""
    row = tl.program_id(0).to(tl.int64)
    columns = _columns(COLUMNS)
    start = tl.load(rowptr + row)
    end = tl.load(rowptr + row + 1)
    total = scale * _segment_sum(col, value, x, start, end, width, columns, COLUMNS)
    if add_scale != 0:
        term = tl.load(addend + row * width + columns, columns < width, 0.0)
        total += add_scale * term.to(tl.float32)
    tl.store(out + row * width + columns, total, columns < width)


@triton.jit
def tails(rowptr, col, value, x, scale, rows, starts, out, width, COLUMNS: tl.constexpr):
    """Add the later segments of long rows."""
    row = tl.load(rows + tl.program_id(0))
    columns = _columns(COLUMNS)
    start = tl.load(starts + tl.program_id(0))
    end = tl.load(rowptr + row + 1)
    total = scale * _segment_sum(col, value, x, start, end, width, columns, COLUMNS)
    tl.atomic_add(out + row * width + columns, total, columns < width, sem="relaxed")


@triton.jit
def gather(rowptr, col, value, x, scale, rows, out, width, COLUMNS: tl.constexpr):
    """Add the batch's rows to ``out``. ``SPLITS`` programs take a row's segments in turn."""
    n = tl.program_id(0).to(tl.int64)
    columns = _columns(COLUMNS)
    row = tl.load(rows + n)
    start = tl.load(rowptr + row) + tl.program_id(2) * SEGMENT
    end = tl.load(rowptr + row + 1)
    while start < end:
        total = scale * _segment_sum(col, value, x, start, end, width, columns, COLUMNS)
        tl.atomic_add(out + n * width + columns, total, columns < width, sem="relaxed")
        start += SPLITS * SEGMENT


@triton.jit
def scatter(rowptr, col, value, x, scale, rows, out, width, COLUMNS: tl.constexpr):
    """Add each of the batch's rows to its neighbours. ``SPLITS`` programs share a row."""
    n = tl.program_id(0).to(tl.int64)
    columns = _columns(COLUMNS)
    row = tl.load(rows + n)
    start = tl.load(rowptr + row) + tl.program_id(2) * EDGES
    end = tl.load(rowptr + row + 1)
    source = scale * tl.load(x + n * width + columns, columns < width, 0.0)
    while start < end:
        offsets, mask, values = _block(col, value, start, end, width, columns)
        tl.atomic_add(out + offsets, values * source[None, :], mask, sem="relaxed")
        start += SPLITS * EDGES


@triton.jit
def _hash(bits):
    bits = bits.to(tl.uint32)
    bits = (bits ^ (bits >> 16)) * _FIRST
    bits = (bits ^ (bits >> 13)) * _SECOND
    return bits ^ (bits >> 16)


@triton.jit(do_not_specialize=["seed"])
def perturb(x, rows, eps, seed, out, width, COLUMNS: tl.constexpr):
    """Add noise to one row, all of which fits in ``COLUMNS``."""
    n = tl.program_id(0).to(tl.int64)
    columns = tl.arange(0, COLUMNS)
    key = _hash(tl.load(rows + n) * _STEP + seed)
    bits = _hash(key + columns.to(tl.uint32) * _STEP)
    r = tl.where(columns < width, (bits >> 9).to(tl.float32) + 0.5, 0.0)
    value = tl.load(x + n * width + columns, columns < width, 0.0).to(tl.float32)
    sign = (value > 0).to(tl.float32) - (value < 0).to(tl.float32)
    noise = eps * sign * r / tl.sqrt(tl.sum(r * r, 0))
    tl.store(out + n * width + columns, value + noise, columns < width)


@triton.jit
def update(gradients, table, exp_avg, exp_avg_sq, step_size, size, COLUMNS: tl.constexpr):
    """One Adam update of ``COLUMNS`` values."""
    at = tl.program_id(0).to(tl.int64) * COLUMNS + tl.arange(0, COLUMNS)
    gradient = tl.load(gradients + at, at < size, 0.0)
    first = _BETA1 * tl.load(exp_avg + at, at < size, 0.0) + (1 - _BETA1) * gradient
    second = _BETA2 * tl.load(exp_avg_sq + at, at < size, 0.0) + (1 - _BETA2) * gradient * gradient
    change = tl.load(step_size) * first / (tl.sqrt(second) * tl.load(step_size + 1) + _EPSILON)
    tl.store(table + at, tl.load(table + at, at < size, 0.0) - change, at < size)
    tl.store(exp_avg + at, first, at < size)
    tl.store(exp_avg_sq + at, second, at < size)
