import csv
from argparse import Namespace

import pandas as pd
import pytest

from tgl_lightgcn.cli import data
from tgl_lightgcn.cli.output import emit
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
