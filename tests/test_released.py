"""A program written against any release keeps working: its names, arguments and flags are kept.

For each release, ``released.json`` has the entries of :func:`describe` that it added or changed,
less ``--help`` and the two constructors that take private objects. Never change an entry.
A break is allowed only where ``docs/upgrading.md`` has its upgrade step: see ``BREAKS``.
"""

import argparse
import inspect
import json
from importlib import import_module
from operator import attrgetter
from pathlib import Path

import pytest

from tests.support import ROOT
from tgl_lightgcn.cli.parser import make_parser

RELEASES = json.loads(Path(__file__).with_name("released.json").read_text("utf-8"))
MODULES = ("", ".datasets", ".nn", ".training", ".ranking", ".baselines", ".analysis")
# Defaults that were changed on purpose; the old values can still be passed. The parser leaves
# these flags unset, as each one's default follows from the other, and tests/cli tests the outcome.
CHANGED_DEFAULTS = dict.fromkeys(("train --preset", "train --model", "tune --preset"), "None")
CHANGED_ARGUMENTS = {("tgl_lightgcn:Recommender.update", "epochs=3"): "epochs=None"}
# Each name or flag that was broken on purpose, and words of its step in docs/upgrading.md.
BREAKS = {}
# Members and arguments that no page of release 0.3 shows. They may change with no step.
UNDOCUMENTED = {
    *("context", "hetero_graph", "layer_zero_on", "mix", "origin", "owner_sides", "snapshot"),
    *("stack_on", "warned_of_asymmetry", "weight_of", "_owns_index", "extra_repr", "**hetero"),
    "tgl_lightgcn.training:Config",
}
# The counts of values that a flag may come to take, beside its own.
WIDER = {None: ("?", "+", "*"), "?": ("*",), "+": ("*",)}


def arguments(function):
    """As they are written, without annotations: ``["x", "k=1", "*", "n_id=None"]``."""
    written = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and not any("*" in w for w in written):
            written.append("*")
        written.append(str(parameter.replace(annotation=parameter.empty)))
    return written


def entry(value):
    if callable(value):
        return arguments(value)
    return {"holds": sorted(value)} if isinstance(value, (tuple, list, dict)) else None


def flags():
    (commands,) = (a for a in make_parser()._actions if isinstance(a, argparse._SubParsersAction))
    return {
        f"{command} {flag}": {
            "nargs": action.nargs,
            "required": action.required,
            "default": repr(parser.get_default(action.dest)),
            "choices": action.choices and list(action.choices),
        }
        for command, parser in commands.choices.items()
        for action in parser._actions
        for flag in action.option_strings or [f"#{parser._get_positional_actions().index(action)}"]
    }


def describe():
    """Each public name, each method and property that the package gives it, and each flag."""
    names = {}
    for module in (import_module(f"tgl_lightgcn{name}") for name in MODULES):
        for name in module.__all__:
            names[f"{module.__name__}:{name}"] = entry(value := getattr(module, name))
            ours = [c for c in getattr(value, "__mro__", ()) if "tgl_lightgcn" in c.__module__]
            members = {member for cls in ours for member in vars(cls)}
            members -= {*getattr(value, "__dataclass_fields__", ()), "collect", "propagate"}
            for member in sorted(members):
                if not member.startswith("_") or member in ("__call__", "__len__"):
                    names[f"{module.__name__}:{name}.{member}"] = entry(getattr(value, member))
    return {"names": names, "flags": flags()}


def broken_calls(old, new):
    """The arguments that keep a function which takes ``new`` from taking every ``old`` call."""

    def positional(written):
        return written[: next((n for n, w in enumerate(written) if "*" in w), len(written))]

    def name(written):
        return written.partition("=")[0]

    now = {name(written): written for written in new}
    lost = [w for w in old if w != "*" and w not in new and w not in now]  # a default may be added
    before, after = positional(old), positional(new)
    moved = [w for n, w in enumerate(before) if n >= len(after) or name(after[n]) != name(w)]
    needed = [w for w in new if "=" not in w and "*" not in w and w not in old]
    return lost + moved + needed


def is_promised(key):
    """A member is not, if its class is not."""
    return {key, *key.rsplit(".", 1)}.isdisjoint({*BREAKS, *UNDOCUMENTED})


@pytest.fixture(params=RELEASES)
def released(request):
    return {
        kind: {key: old for key, old in entries.items() if is_promised(key)}
        for kind, entries in RELEASES[request.param].items()
    }


def test_each_break_has_its_upgrade_step():
    steps = (ROOT / "docs/upgrading.md").read_text("utf-8")
    assert [key for key, words in BREAKS.items() if words not in steps] == []


def test_names_and_arguments_are_kept(released):
    broken = {}
    for path, old in released["names"].items():
        module, name = path.split(":")
        value = attrgetter(name)(import_module(module))
        if isinstance(old, list):
            expected = [CHANGED_ARGUMENTS.get((path, written), written) for written in old]
            expected = [one for one in expected if one.partition("=")[0] not in UNDOCUMENTED]
            broken[path] = broken_calls(expected, arguments(value))
        elif old:
            broken[path] = sorted(set(old["holds"]) - set(value))
    assert {path: why for path, why in broken.items() if why} == {}


def test_a_batch_still_unpacks_to_three():
    assert import_module("tgl_lightgcn.training").Batch._fields == ("user", "positive", "negative")


def test_flags_are_kept(released):
    def is_kept(flag, old, new):
        both_empty = {old["default"], new["default"]} <= {"None", "()", "[]"}
        return (
            new["nargs"] in (old["nargs"], *WIDER.get(old["nargs"], ()))
            and new["required"] <= old["required"]
            and (both_empty or new["default"] in (old["default"], CHANGED_DEFAULTS.get(flag)))
            and (not new["choices"] or set(old["choices"] or [None]) <= set(new["choices"]))
        )

    old, new = released["flags"], flags()
    assert {f: new.get(f) for f in old if not (f in new and is_kept(f, old[f], new[f]))} == {}
    known = {flag for release in RELEASES.values() for flag in release["flags"]}
    commands = {flag.split()[0] for flag in known}
    added = [flag for flag in new if flag not in known and flag.split()[0] in commands]
    assert [flag for flag in added if new[flag]["required"]] == []


@pytest.mark.parametrize(
    ("new", "is_compatible"),
    [
        ("a, b=1, *, c=2", True),
        ("a=0, b=1, d=3, c=2, *, e=4, **more", True),
        ("a, d=3, b=1, *, c=2", False),
        ("a, b=2, *, c=2", False),
        ("a, *, b=1, c=2", False),
        ("x, b=1, *, c=2", False),
        ("a, b=1", False),
        ("a, b=1, *, c=2, d", False),
    ],
)
def test_only_a_superset_of_arguments_passes(new, is_compatible):
    assert (broken_calls(["a", "b=1", "*", "c=2"], new.split(", ")) == []) == is_compatible
