import csv
import io
import json
import sys
import unicodedata
from argparse import Namespace

import duckdb
import pandas as pd
import pytest

from tests.recsys.model.support import random_snapshot
from tgl_lightgcn import Recommender
from tgl_lightgcn.cli import data, main
from tgl_lightgcn.cli.output import emit, show
from tgl_lightgcn.cli.parser import make_parser


@pytest.mark.parametrize("kind", [object, "string", "category"])
def test_no_text_in_a_csv_is_a_formula(tmp_path, kind):
    formulas = ["=1", " =1", "\n+1", "\r\n @a", "\t-1", "\xa0=1", "\uff1d1", "' =1"]
    plain = ["a=1", " a", "'a"]
    table = pd.DataFrame({"item": pd.Series(formulas + plain, dtype=kind), "score": -1.0})
    emit(Namespace(out=tmp_path / "a.csv", json=True), table)
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file))[1:]
    assert rows == [[text, "-1.0"] for text in [*(f"'{text}" for text in formulas), *plain]]


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_a_failed_write_names_its_path(tmp_path, name):
    resource = pytest.importorskip("resource")
    table, limits = pd.DataFrame({"item": range(10_000)}), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError) as error:
            emit(Namespace(out=tmp_path / name, json=True), table)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert str(tmp_path / name) in str(error.value) and not list(tmp_path.iterdir())


def test_ids_stay_text_in_files(run, tmp_path):
    for name in ("a.csv", "a.parquet"):
        assert run(f"recommend STORED --all -k 1 --out {name}")[0] == 0
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [row["user"] for row in csv.DictReader(file)] == ["007", "'=1+1", "é"]
    assert duckdb.read_parquet("a.parquet").df().user.tolist() == ["007", "=1+1", "é"]


@pytest.mark.parametrize("last", [2**63 - 1, 2**64 - 1, -(10**40) - 1])
def test_long_whole_numbers_are_exact_ids_in_every_form(run, last):
    ids = [*range(1, 1200), 2**53 + 1, last]  # more than a writer looks at to choose a type
    users = pd.DataFrame([[1.0]] * len(ids), pd.Index(ids, object))
    Recommender.from_embeddings(users, [[1.0]]).save("m")
    for command in ("recommend m --all", "export m --of user"):
        assert run(f"{command} --out a.parquet")[0] == run(f"{command} --out a.csv")[0] == 0
        for found in (
            [user for (user,) in duckdb.read_parquet("a.parquet").select("user").fetchall()],
            pd.read_csv("a.csv", dtype=str).user.str.lstrip("'"),
            [row["user"] for row in json.loads(run(f"{command} --json")[1])],
        ):
            assert list(map(str, found)) == list(map(str, ids))


def test_json_has_null_for_what_it_cannot_spell(capsys):
    options, numbers = Namespace(out=None, json=True), [1.5, float("nan"), float("-inf")]
    emit(options, pd.DataFrame({"item": ["NaN", "a", "b"], "score": numbers}))
    show(options, {"scores": numbers}, "")
    table, result = map(json.loads, capsys.readouterr().out.splitlines())
    assert [row["score"] for row in table] == result["scores"] == [1.5, None, None]
    assert table[0]["item"] == "NaN"


def test_no_control_character_reaches_the_terminal(run, tmp_path):
    controls = [c for c in map(chr, range(1, 256)) if unicodedata.category(c) == "Cc"]
    text = "a" + "".join(controls) + "\u202ez"
    rec = Recommender(random_snapshot())
    rec.add_items(pd.DataFrame({"item": ["item-1", text], "title": [text, text]}))
    rec.save("open")
    rec.block(text).save("m")
    (tmp_path / "odd.csv").write_text("\x1b[2J,item\n1,2\n2,3\n")
    for command in (
        "recommend open --user user-1 -k 99 --include-seen",
        "export open",
        "block m",
        "block m --json",
        "inspect odd.csv --user-column \x1b[2J",
        "recommend \x1b[2J --all",
    ):
        shown = "".join(run(command)[1:])
        assert "1b" in shown and {*controls, "\u202e"} & set(shown) == {"\n"}
    assert run("block m")[1].count("\n") == 1
    assert json.loads(run("block m --json")[1]) == [text]


def test_a_console_that_lacks_an_ids_letters_shows_their_codes(tmp_path, monkeypatch):
    users = pd.DataFrame([[1.0], [2.0]], ["é", "猫"])
    Recommender.from_embeddings(users, [[1.0]]).save(tmp_path / "m")
    monkeypatch.setattr(sys, "stdout", console := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert main(["recommend", str(tmp_path / "m"), "--all"]) == 0
    assert {b"\xe9", rb"\u732b"} < set(console.buffer.getvalue().split())


def test_many_files_on_the_command_line(tmp_path):
    files = [tmp_path / f"{n}.csv" for n in range(2)]
    for n, file in enumerate(files):
        file.write_text(f"user,item,n\n{n},x,2\n{n},y,5\n")
    for named in (files, [tmp_path], [tmp_path / "*.csv"]):
        options = make_parser().parse_args(["inspect", *map(str, named)])
        assert len(data.load(options)[0]) == 4
        with pytest.raises(ValueError, match="also the input"):
            data.refuse_overwriting(options.file, None, files[1])
    assert not make_parser().parse_args(["inspect", "--dataset", "synthetic"]).file
