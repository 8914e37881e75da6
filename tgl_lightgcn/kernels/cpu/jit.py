"""Compile kernels once for each machine, and run them on as many threads as torch uses."""

import os
import threading
import types
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch

# Numba would miss an edit to a function that a kernel inlines from another file.
_SOURCES = zlib.crc32(b"".join(p.read_bytes() for p in sorted(Path(__file__).parent.glob("*.py"))))
_SERIAL_WORK = 200_000  # below this many multiply-adds, waking a thread costs more than it saves
_FIRST_PID = os.getpid()
_LAUNCH = threading.Lock()  # Numba's fallback pool aborts when two threads enter it

inlined: Callable[[Callable[..., Any]], Any] = numba.njit(forceinline=True, error_model="numpy")


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """``function`` as machine code that releases the GIL, cached on disk where that can be."""
    function.__qualname__ += f"_{_SOURCES:08x}"
    options.update(nogil=True, error_model="numpy")
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:  # neither the package nor the home folder can be written
        return numba.njit(function, **options)


def _deal(bounds: Any, threads: int, lanes: Any, args: Any) -> None:
    # Dealt in turn, the threads read one part of the table at a time, and so share it in cache.
    for thread in numba.prange(threads):
        for chunk in range(thread, len(bounds) - 1, threads):
            kernel(bounds[chunk], bounds[chunk + 1], lanes, args)  # type: ignore[name-defined]  # noqa: F821


class Threaded:
    """Decorates ``kernel(start, stop, lanes, args)``, whose ranges write to separate places.

    Each output is summed by one thread in one order, so no result depends on the thread count.
    """

    def __init__(self, kernel: Callable[..., None]) -> None:
        self._serial = compiled(kernel)
        # A copy with the kernel as a global: Numba cannot cache a closure over a compiled function.
        deal = types.FunctionType(_deal.__code__, {**globals(), "kernel": self._serial})
        deal.__qualname__ = f"deal{kernel.__name__}"
        self._parallel = compiled(deal, parallel=True)

    def __call__(
        self,
        count: int,
        work: int,
        half: int,
        args: tuple[Any, ...],
        split: Callable[[int], Any] | None = None,
    ) -> None:
        """Cover ``range(count)`` with vectors of ``2 * half`` lanes.

        ``split(threads)`` gives the bounds of the chunks, which are even by default.
        """
        threads, lanes = torch.get_num_threads(), (0,) * half
        # An OpenMP pool does not survive a fork.
        if threads == 1 or work < _SERIAL_WORK or os.getpid() != _FIRST_PID:
            self._serial(0, count, lanes, args)
            return
        bounds = split(threads) if split else np.arange(threads + 1) * count // threads
        with _LAUNCH:
            before = numba.get_num_threads()
            numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
            try:
                self._parallel(bounds, threads, lanes, args)
            finally:
                numba.set_num_threads(before)
                # Numba shares torch's OpenMP pool where it can, and resizes it on starting.
                if torch.get_num_threads() != threads:
                    torch.set_num_threads(threads)
