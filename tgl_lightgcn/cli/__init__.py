"""The command line. It only parses arguments, calls the library and prints.

Modules that load pandas or torch are imported on use, so that ``--help`` answers at once.
"""

import io
import logging
import os
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from . import answers, changes, data, train  # noqa: F401  (an import declares their commands)
from .output import printable
from .parser import PROGRAM, make_parser

logger = logging.getLogger(__name__)

# torch reports a failed allocation as a RuntimeError, in words that depend on the device.
_NO_MEMORY = "out of memory|can't allocate memory|not enough memory|bad_alloc"


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console's code page may lack an id's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    options = make_parser().parse_args(arguments)
    with _diagnostics_on_stderr(getattr(options, "quiet", False)):
        try:
            options.run(options)
            sys.stdout.flush()
            return 0
        except BrokenPipeError:  # the reader, such as `head`, has closed the pipe
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 0
        except KeyboardInterrupt:
            logger.warning("stopped by Ctrl-C. With train --checkpoint, a run can be resumed.")
            return 130
        except (ValueError, KeyError, OSError, FloatingPointError, OverflowError) as error:
            logger.error(error.args[0] if isinstance(error, KeyError) else error)
        except ModuleNotFoundError as error:
            logger.error(
                "this needs %s. Install tgl_lightgcn with its dependencies, and with the extras "
                "that you use: plot, serve or tune.",
                error.name,
            )
        except (MemoryError, RuntimeError) as error:
            if isinstance(error, RuntimeError) and not re.search(_NO_MEMORY, str(error)):
                raise
            logger.error("out of memory. Use less data, or a smaller model or batch. %s", error)
        return 1


class _Formatter(logging.Formatter):
    """Progress as it is. A warning or an error as one line, after the program's name."""

    def format(self, record: logging.LogRecord) -> str:
        text = printable(record.getMessage())
        if record.levelno < logging.WARNING:
            return text
        return f"{PROGRAM}: {record.levelname.lower()}: {' '.join(text.splitlines())}"


@contextmanager
def _diagnostics_on_stderr(quiet: bool) -> Iterator[None]:
    """Show the library's log records and Python's warnings while a command runs."""
    library = logging.getLogger("tgl_lightgcn")
    level = library.level
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    library.addHandler(handler)
    library.setLevel(logging.WARNING if quiet else logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: logger.warning(message)
            for category in (DeprecationWarning, FutureWarning):  # meant for a caller's code
                warnings.simplefilter("ignore", category)
            yield
    finally:
        library.removeHandler(handler)
        library.setLevel(level)
