"""The command line. It only parses arguments, calls the library and prints.

Modules that load pandas or torch are imported on use, so that ``--help`` answers at once.
"""

import io
import os
import re
import sys
import warnings
from collections.abc import Sequence

from . import answers, changes, data, train  # noqa: F401  (an import declares their commands)
from .output import complain
from .parser import make_parser

# torch reports a failed allocation as a RuntimeError, in words that depend on the device.
_NO_MEMORY = "out of memory|can't allocate memory|not enough memory|bad_alloc"


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console's code page may lack an id's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    options = make_parser().parse_args(arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: complain(message, "warning")
            for category in (DeprecationWarning, FutureWarning):  # meant for a caller's code
                warnings.simplefilter("ignore", category)
            options.run(options)
        sys.stdout.flush()
        return 0
    except BrokenPipeError:  # the reader, such as `head`, has closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        complain("stopped by Ctrl-C. With train --checkpoint, a run can be resumed.", "warning")
        return 130
    except (ValueError, KeyError, OSError, FloatingPointError, OverflowError) as error:
        complain(error.args[0] if isinstance(error, KeyError) else error)
    except ModuleNotFoundError as error:
        complain(
            f"this needs {error.name}. Install tgl_lightgcn with its dependencies, and with the "
            "extras that you use: plot, serve or tune."
        )
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not re.search(_NO_MEMORY, str(error)):
            raise
        complain(f"out of memory. Use less data, or a smaller model or batch. {error}")
    return 1
