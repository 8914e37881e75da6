"""How a command declares its flags, and the checks of single values."""

import os
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from .. import __version__

PROGRAM = "tgl-lightgcn"

Flag = Callable[[Any], object]  # adds itself to a parser, or to a group of arguments
Command = Callable[[Namespace], None]
_COMMANDS: dict[Command, tuple[Flag, ...]] = {}


def command(*flags: Flag) -> Callable[[Command], Command]:
    """Declare a function as the command of the same name. Its docstring is the help."""

    def declare(run: Command) -> Command:
        _COMMANDS[run] = (*flags, switch("--json", "print the result as JSON"))
        return run

    return declare


def make_parser() -> ArgumentParser:
    parser = _Parser(prog=PROGRAM, description="From a log of who used what to recommendations.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for run, flags in _COMMANDS.items():
        own = commands.add_parser(run.__name__, help=run.__doc__, description=run.__doc__)
        _add(own, flags).set_defaults(run=run)
    return parser


def flag(name: str, metavar: str | None = None, help: str | None = None, **options: Any) -> Flag:
    if metavar:  # from Python 3.14 on, a flag with no value refuses even None
        options["metavar"] = metavar
    return lambda parser: parser.add_argument(name, help=help, **options)


def switch(name: str, help: str, default: bool | None = False) -> Flag:
    return flag(name, None, help, action="store_true", default=default)


def choice(name: str, help: str, *choices: str) -> Flag:
    """A flag whose default is its first choice."""
    return flag(name, None, help, choices=choices, default=choices[0])


def many(name: str, help: str, metavar: str = "ID", **options: Any) -> Flag:
    return flag(name, metavar, help, nargs="+", action="extend", **options)


def ids_or_file(name: str, help: str) -> tuple[Flag, Flag]:
    from_file = "likewise, from a table or a file of one id a line"
    files = flag(f"--{name}-file", "FILE", from_file, type=Path, action="append")
    return many(f"--{name}", help), files


def one_of(*flags: Flag, required: bool = False) -> Flag:
    return lambda parser: _add(parser.add_mutually_exclusive_group(required=required), flags)


def section(title: str, *flags: Flag) -> Flag:
    return lambda parser: _add(parser.add_argument_group(title), flags)


def whole(least: int) -> Callable[[str], int]:
    def check(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise ArgumentTypeError(f"must be a whole number from {least} on, not {text!r}")
        return int(text)

    return check


def writable(*suffixes: str) -> Callable[[str], Path]:
    def check(text: str) -> Path:
        path = Path(text)
        if suffixes and path.suffix.lower() not in suffixes:
            raise ArgumentTypeError(f"{text} must end in {' or '.join(suffixes)}")
        if os.path.exists(path) and not path.is_file():
            raise ArgumentTypeError(f"{text} is a folder or a device; name a file")
        if not os.access(path.parent, os.W_OK | os.X_OK):
            raise ArgumentTypeError(f"the folder {path.parent} is missing or read-only")
        return path

    return check


def _add(parser: Any, flags: tuple[Flag, ...]) -> Any:
    for add in flags:
        add(parser)
    return parser


class _Parser(ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # With abbreviations, a flag that a later release adds could break a script.
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see --help)\n")

    def _parse_optional(self, word: str) -> Any:  # argparse has no public hook for this
        """An id may begin with a dash, so of the words with one dash only -h and -k are flags."""
        return super()._parse_optional(word) if re.match(r"--|-h$|-k=?\d*$", word) else None


DEVICE = flag("--device", None, "cpu, cuda or cuda:N (default: CUDA where present)")
QUIET = switch("--quiet", "show no progress")
MODEL = flag("model_file", "MODEL", "a file from train --out", type=Path), DEVICE
