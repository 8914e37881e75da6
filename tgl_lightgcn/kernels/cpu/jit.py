"""Compile kernels once for each machine, and keep the code on disk."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import numba
from numba.core.caching import FunctionCache

# Numba would miss an edit to a function or a constant that a kernel takes from another file.
_FILES = sorted(Path(__file__).parent.parent.rglob("*.py"))
_SOURCES = zlib.crc32(b"".join(path.read_bytes() for path in _FILES))

_Decorator = Callable[[Callable[..., Any]], Any]
# For helpers that make no array. Counting references to their arguments would slow each row.
inlined: _Decorator = numba.njit(forceinline=True, error_model="numpy", _nrt=False)
# The same for a loop of scalars, whose sum LLVM may reorder so as to use vectors.
summing: _Decorator = numba.njit(forceinline=True, error_model="numpy", fastmath={"reassoc"})


def compiled(function: Callable[..., Any]) -> Any:
    """``function`` as machine code that releases the GIL, cached on disk where that can be."""
    function.__qualname__ += f"_{_SOURCES:08x}"
    kernel = numba.njit(function, nogil=True, error_model="numpy")
    with suppress(RuntimeError):  # neither the package nor the home folder can be written
        kernel._cache = _RepairingCache(function)  # what cache=True does, with our class
    return kernel


class _RepairingCache(FunctionCache):
    """Compiles again where a file is empty or cut short, as after a power cut or a full disk."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except (EOFError, UnpicklingError):
            self.flush()
            return None
