"""The command line: argument parsing and printing only."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from .parser import PROGRAM, make_parser

_MISTAKES = (ValueError, KeyError, OSError, FloatingPointError)
# torch reports a failed allocation as a RuntimeError, in words that depend on the device.
_NO_MEMORY = ("out of memory", "can't allocate memory", "not enough memory", "bad_alloc")
_MODULES = {
    **dict.fromkeys(("train", "tune", "inspect"), ".learn"),
    **dict.fromkeys(("evaluate", "recommend", "similar", "explain", "export"), ".serve"),
    **dict.fromkeys(("update", "forget"), ".upkeep"),
    "serve": ".server",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console's code page may lack an id's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    options = make_parser().parse_args(arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say("warning", message)
            # Imported only now, so that --help and wrong arguments need no torch.
            getattr(import_module(_MODULES[options.command], __name__), options.command)(options)
            sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        resume = "with --checkpoint, the same command resumes a run."
        _say("stopped", resume if options.command == "train" else "by Ctrl-C.")
        return 130
    except _MISTAKES as error:
        _say("error", error.args[0] if isinstance(error, KeyError) else error)
        return 1
    except ModuleNotFoundError as error:  # in the small install for serving
        _say("error", f"this needs {error.name}. Install tgl_lightgcn with its dependencies.")
        return 1
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not any(words in str(error) for words in _NO_MEMORY):
            raise
        _say("error", f"out of memory. Use less data, or a smaller model or batch. {error}")
        return 1
    return 0


def _say(kind: str, message: object) -> None:
    print(f"{PROGRAM}: {kind}: {' '.join(str(message).splitlines())}", file=sys.stderr)
