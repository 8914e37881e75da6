"""Run a kernel on torch's own OpenMP threads.

Numba's threads are never started. They would be a second pool that competes with torch's for the
cores, on macOS a second OpenMP library, which aborts the process, and starting them fixes
multiprocessing's start method for the whole program. Where torch's pool is out of reach, as on
Windows and after a fork, Python threads run the kernel, which releases the GIL.
"""

import ctypes
import os
import types
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from .arrays import for_loops
from .jit import compiled

_SERIAL_WORK = 200_000  # below this many multiply-adds, waking a thread costs more than it saves
_FIRST_PID = os.getpid()
_FORKED_WITHOUT_EXEC = 0x40  # among a Linux process's flags


class Threaded:
    """Decorates ``kernel(start, stop, *args)``, whose ranges write to separate places.

    Each output is summed by one thread in one order, so no result depends on the thread count.
    """

    def __init__(self, kernel: Callable[..., None]) -> None:
        self._kernel = compiled(kernel)
        # A copy with the kernel among its globals: Numba cannot cache a closure over a function.
        names = {**globals(), "in_parallel": _in_parallel(self._kernel)}
        team = types.FunctionType(_team.__code__, names)
        team.__qualname__ = f"team_{kernel.__name__}"
        self._team = compiled(team)

    def __call__(
        self,
        count: int,
        work: int,
        *args: Any,
        split: Callable[[int], Any] | None = None,
        has_scratch: bool = False,
    ) -> None:
        """Cover ``range(count)``, which takes about ``work`` multiply-adds.

        The kernel gets ``args`` as :func:`for_loops` gives them. ``split(threads)`` gives the int64
        bounds of the chunks. By default each thread has one. A kernel that ``has_scratch`` space
        that grows with its range gets chunks on one thread too.
        """
        args = tuple(map(for_loops, args))
        threads = torch.get_num_threads()
        if threads == 1 or work < _SERIAL_WORK:
            in_chunks = has_scratch and work >= _SERIAL_WORK
            for start, stop in pairwise(split(2) if split and in_chunks else (0, count)):
                self._kernel(start, stop, *args)
            return
        bounds = split(threads) if split else np.arange(threads + 1, dtype="i8") * count // threads
        if openmp := _openmp(os.getpid()):
            if self._team(openmp, threads, (bounds, *args)):
                raise MemoryError("A kernel could not allocate its scratch space.")
            return

        def run(chunk: int) -> None:
            self._kernel(bounds[chunk], bounds[chunk + 1], *args)

        list(_pool(os.getpid(), threads).map(run, range(len(bounds) - 1)))


@cache
def _openmp(pid: int) -> int:
    """The address of ``GOMP_parallel`` in torch's OpenMP library, or 0 if it cannot be used."""
    # GNU's pool hangs in the child of a process that has used it. A fork from before this module
    # was imported shows only in the flags that Linux keeps.
    stat = Path("/proc/self/stat")
    flags = int(stat.read_bytes().rpartition(b")")[2].split()[6]) if stat.exists() else 0
    if pid != _FIRST_PID or flags & _FORKED_WITHOUT_EXEC:
        return 0
    function = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", 0)
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@cache
def _pool(pid: int, threads: int) -> ThreadPoolExecutor:
    """A forked child inherits no threads, so each process has a pool of its own."""
    return ThreadPoolExecutor(threads, "tgl_lightgcn")


def _team(openmp: int, threads: int, job: Any) -> bool:
    return in_parallel(openmp, threads, job)  # type: ignore[name-defined]  # noqa: F821


def _in_parallel(kernel: Any) -> Any:
    """An intrinsic that has ``GOMP_parallel`` run every chunk, and says whether any failed."""

    @intrinsic
    def in_parallel(_: Any, openmp: Any, threads: Any, job: Any) -> Any:
        arguments = (numba.int64, numba.int64, *job[1:])
        kernel.compile(arguments)

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            # What the threads share: the job, the number of the next chunk, and the failure.
            parts = [args[2], cgutils.intp_t(0), cgutils.false_bit]
            shared = cgutils.alloca_once_value(builder, cgutils.pack_struct(builder, parts))
            worker = _worker(context, builder.module, kernel.overloads[arguments], job, shared.type)
            operands = [worker, shared, builder.trunc(args[1], cgutils.int32_t), cgutils.int32_t(0)]
            kind = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
            builder.call(builder.inttoptr(args[0], kind.as_pointer()), operands)
            return builder.load(cgutils.gep_inbounds(builder, shared, 0, 2))

        return numba.boolean(openmp, threads, job), generate

    return in_parallel


def _worker(context: Any, module: Any, kernel: Any, job: Any, shared: Any) -> Any:
    """The C function of one thread: it takes the next chunk until none is left.

    Taken in order, chunks keep the threads in one part of the table, which they share in cache.
    """
    context.add_linking_libs([kernel.library])
    worker = ir.Function(module, ir.FunctionType(ir.VoidType(), [shared]), "worker")
    worker.linkage = "internal"
    entry, take, run, end = (worker.append_basic_block() for _ in range(4))
    builder = ir.IRBuilder(entry)
    one = cgutils.intp_t(1)
    task, counter, failed = (cgutils.gep_inbounds(builder, worker.args[0], 0, n) for n in range(3))
    bounds, *rest = cgutils.unpack_tuple(builder, builder.load(task))
    bounds = context.make_array(job[0])(context, builder, bounds)
    builder.branch(take)

    builder.position_at_end(take)
    chunk = builder.atomic_rmw("add", counter, one, "monotonic")
    following = builder.add(chunk, one)
    builder.cbranch(builder.icmp_signed("<", following, bounds.nitems), run, end)

    builder.position_at_end(run)
    ends = [builder.load(builder.gep(bounds.data, [at])) for at in (chunk, following)]
    call = builder, kernel.fndesc, kernel.signature, [*ends, *rest]
    status, _ = context.call_internal_no_propagate(*call)  # Numba has no public way
    with builder.if_then(status.is_error):
        builder.store(cgutils.true_bit, failed)
    builder.branch(take)

    builder.position_at_end(end)
    builder.ret_void()
    return worker
