"""Compile kernels once for each machine, and keep the code on disk.

``_nrt`` and ``_cache`` are private names of Numba, which has no public ones for them.
"""

import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import numba
from numba.core.caching import FunctionCache

# Numba would miss an edit to a function or a constant that a kernel takes from another file.
_FILES = sorted(Path(__file__).parent.parent.rglob("*.py"))
_SOURCES = zlib.crc32(b"".join(path.read_bytes() for path in _FILES))
_DAMAGE = (EOFError, UnpicklingError)  # a cache file is empty or cut short, as after a power cut

_Decorator = Callable[[Callable[..., Any]], Any]
# For functions that only kernels call. They get no wrapper for Python, which is slow to compile.
helper = partial(numba.njit, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
# For helpers that make no array. Counting references to their arguments would slow each row.
inlined: _Decorator = helper(forceinline=True, _nrt=False)
# The same for a loop of scalars, whose sum LLVM may reorder so as to use vectors.
summing: _Decorator = helper(forceinline=True, fastmath={"reassoc"})


def compiled(function: Callable[..., Any]) -> Any:
    """``function`` as machine code that releases the GIL, cached on disk where that can be."""
    function.__qualname__ += f"_{_SOURCES:08x}"
    kernel = numba.njit(function, nogil=True, error_model="numpy", no_cfunc_wrapper=True)
    with suppress(RuntimeError, OSError):  # neither the package nor the home folder can be written
        kernel._cache = _ForgivingCache(function)  # what cache=True does, with our class
    return kernel


class _ForgivingCache(FunctionCache):
    """A cache that only saves time: where it cannot be read or written, the kernel is compiled."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(OSError):
            try:
                return super().load_overload(signature, context)
            except _DAMAGE:
                self.flush()
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError, *_DAMAGE):  # a save reads the index too
            super().save_overload(signature, result)
