"""Each page's Python and ``tgl-lightgcn`` commands run, in order, in a folder with small data."""

import doctest
import importlib
import inspect
import re
import shlex
from dataclasses import asdict

import pandas as pd
import pytest

from tests.support import MACHINES, RATES, ROOT
from tests.test_imports import PUBLIC
from tgl_lightgcn import Config
from tgl_lightgcn.cli import main
from tgl_lightgcn.cli.parser import make_parser
from tgl_lightgcn.training import Batch, Sampler

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
_BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def blocks(page):
    return _BLOCK.findall(page.read_text("utf-8"))


def write_logs(data, folder):
    """MovieLens' columns and a shop's, with ids from 1."""
    user, item = data[RATES].edge_index.numpy() + 1
    columns = {"userId": user, "movieId": item, "rating": 3 + (user + item) % 3}
    frame = pd.DataFrame(columns).assign(timestamp=1_500_000_000 + 86_400 * item)
    frame.to_csv(folder / "ratings.csv", index=False)
    films = pd.DataFrame({"movieId": range(1, item.max() + 1)})
    films["title"] = "Film " + films.movieId.astype(str)
    films.to_csv(folder / "movies.csv", index=False)
    events = pd.DataFrame({"user": user, "item": item, "event": "buy"})
    events["time"] = 1_500_000_000 + 3600 * (7919 * events.index % len(events))
    views = events[::3].assign(event="view", item=lambda rows: rows.item.to_numpy()[::-1])
    pd.concat([events, views]).to_csv(folder / "events.csv", index=False)
    events[:20].assign(item=3, time=1_600_000_000).to_csv(folder / "today.csv", index=False)


def short_epoch(sampler, number, whole=Sampler.epoch):
    """An eighth of the first batch."""
    user, positive, negative = next(whole(sampler, number))
    runs = len(negative) // 8 + 1
    rows = runs * len(user) // len(negative)
    yield Batch(user[:rows], positive[:rows], negative[:runs])


def runnable(page):
    return any(kind == "python" or "tgl-lightgcn " in code for kind, code in blocks(page))


@pytest.mark.parametrize("page", list(filter(runnable, PAGES)), ids=lambda page: page.name)
@pytest.mark.parametrize("machine", MACHINES)
def test_snippets_run(page, machine, gpu, data, tmp_path, monkeypatch):
    if gpu:  # the pretend one is slow, and more steps or rows would call no other operator
        monkeypatch.setattr(Sampler, "epoch", short_epoch)
    monkeypatch.chdir(tmp_path)
    write_logs(data, tmp_path)
    names = {"__name__": "__main__"}
    for kind, code in blocks(page):
        if machine == "cuda" and "Dim.DYNAMIC" in code:
            continue  # the pretend GPU cannot label a tensor of symbolic size
        if kind == "python":
            exec(compile(code, page, "exec"), names)
        for line in re.findall(r"^tgl-lightgcn (.*)", code, re.MULTILINE):
            arguments = shlex.split(line, comments=True)
            make_parser().parse_args(arguments)
            # These need a network or minutes, or never end.
            if not {"--dataset", "--seconds", "serve"} & {*arguments}:
                assert main(arguments) == 0, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text("utf-8")):
        assert (target := page.parent / name if name else page).exists()
        assert not anchor or anchor in anchors(target), (name, anchor)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def public_things():
    modules = [importlib.import_module(f"tgl_lightgcn{module}") for module in PUBLIC]
    return {name: getattr(module, name) for module in modules for name in module.__all__}


def quoted(page):
    return set(re.findall(r"`(\w+)`", (ROOT / f"docs/{page}.md").read_text("utf-8")))


def test_every_public_name_and_setting_is_listed():
    assert public_things().keys() - quoted("api") == set()
    assert asdict(Config()).keys() - quoted("training") == set()


@pytest.mark.parametrize("name", sorted(public_things()))
def test_examples_in_docstrings_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    thing, runner = public_things()[name], doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    for test in doctest.DocTestFinder().find(thing, name) if callable(thing) else ():
        runner.run(test)
    assert not runner.failures
    assert not inspect.isclass(thing) or ">>>" in thing.__doc__, "A public class needs an example."
