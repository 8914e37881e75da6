import gzip
import shutil
import warnings

import duckdb
import pytest

from tests.recsys.logs.support import pairs
from tgl_lightgcn import Interactions
from tgl_lightgcn.recsys.logs.read.files import read_ids, read_table

BOTH = [("1", "x"), ("2", "y")]
PARTS = {"jan.csv": "user,item\n1,x\n", "more/feb.tsv": "Item ID\tnote\tuserId\ny\t\t2.0\n"}
BESIDE = {
    "_SUCCESS": "",
    "README.txt": "user,item\nwho,what\n",
    ".jan.csv.crc": "\0",
    "__MACOSX/._jan.csv": "\0",
    "mar.csv": "",
    "apr.csv": "user,item\n",
}
MOVIELENS = {
    "ml/ratings.csv": "userId,movieId,rating,timestamp\n1,x,4,9\n2,y,5,9\n",
    "ml/tags.csv": "userId,movieId,tag,timestamp\n3,x,fun,9\n",
    "ml/movies.csv": "movieId,title\nx,X\n",
}


@pytest.fixture
def folder(tmp_path):
    def folder(files, zipped=False):
        for name, content in files.items():
            (path := tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        root = tmp_path / "in"
        return shutil.make_archive(root, "zip", root) if zipped else root

    return folder


@pytest.mark.filterwarnings("error")
def test_a_folder_a_glob_a_zip_and_a_list_are_one_log(folder):
    root = folder(PARTS | BESIDE)
    listed = [root / "jan.csv", str(root / "more/feb.tsv"), root / "more/../jan.csv"]
    for path in (root, root / "**", root / "**/*.?sv", folder({}, True), listed, iter(listed)):
        assert pairs(Interactions.read(path, count_repeats=True)) == [(*x, 1) for x in BOTH], path


def test_parts_may_differ_in_format_and_gain_columns(folder):
    root = folder({"day-1.csv.gz": gzip.compress(b"user,item,date\n1,x,2024-01-01\n")})
    rows = "SELECT 'y' item, 1.0::DOUBLE AS user, TIMESTAMP '2024-01-02 10:00:00' date"
    duckdb.sql(rows).write_parquet(str(root / "day-2.parquet"))
    folder({"day-3.json": '[{"user": 1, "item": "z", "date": "2024-01-03", "note": 1}]'})
    log = Interactions.read(root)
    assert pairs(log.split("time", at="2024-01-02")[1]) == [("1", "y"), ("1", "z")]


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.filterwarnings("ignore:Skipped")
def test_tables_that_do_not_belong_together(folder, zipped):
    path = folder(MOVIELENS, zipped)
    with pytest.raises(ValueError, match=r"together.*ratings\.csv.*tags\.csv"):
        Interactions.read(path)
    with pytest.warns(UserWarning, match=r"Skipped.*movies\.csv.*tags\.csv"):
        assert pairs(Interactions.read(path, min_rating=1)) == BOTH
    for inner in ("ml/ratings.csv", "*/ratings.csv"):
        assert pairs(Interactions.read(f"{path}/{inner}")) == BOTH
    assert len(Interactions.read([f"{path}/ml/ratings.csv", f"{path}/ml/tags.csv"])) == 3
    with pytest.raises(ValueError, match=r"movies\.csv: Found no user"):
        Interactions.read([f"{path}/ml/ratings.csv", f"{path}/ml/movies.csv"])


def test_data_with_a_name_like_a_notes_is_read(folder):
    files = {"license-sales.csv": "user,item\n1,x\n", "_2023/_a.csv": "user,item\n2,y\n"}
    assert pairs(Interactions.read(folder(files))) == BOTH


def test_daily_files_belong_together_whatever_their_columns(folder):
    days = {"day-9.csv": "user,item,a\n1,x,\n", "day-10.csv": "user,item,rating\n2,y,1\n"}
    assert pairs(Interactions.read(folder(days))) == BOTH


def test_other_tables_are_named_and_need_not_be_readable(folder):
    others = {
        "movies.dat": "1::Amélie::Comedy\n".encode("latin-1"),
        "logo.png": b"\0",
        "a.xlsx": "PK",
    }
    root = folder(
        {"ratings.dat": "1::x::4::9\n2::y::5::9\n", "tags.dat": "3::x::fun::9\n", **others}
    )
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        assert pairs(Interactions.read(root)) == BOTH
    assert all(name in str(seen[0].message) for name in [*others, "tags.dat"])


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("2,y\n", "Found no user"),
        ("user,item\né,y\n".encode("cp1252"), "encoding"),
        ("user,item\n2,y\n".encode("utf-16"), "encoding"),
        ("user,item\n2,y,z\n", "Line: 2"),
    ],
)
def test_a_broken_part_is_never_passed_over(folder, content, words):
    with pytest.raises(ValueError, match=rf"part-1\.csv: .*{words}"):
        Interactions.read(folder({"part-0.csv": "user,item\n1,x\n", "part-1.csv": content}))


@pytest.mark.parametrize(
    ("name", "words"),
    [
        *(
            (x, "test part")
            for x in ("shop.test.csv", "validation/0.csv", "testSet.csv", "mytest.csv")
        ),
        *((x, "do not belong together") for x in ("page_views.csv", "returns.csv")),
    ],
)
def test_a_file_of_other_rows_beside_the_log_is_refused_unless_it_is_listed(folder, name, words):
    root = folder({"latest.csv": PARTS["jan.csv"], name: "user,item\n2,y\n"})
    with pytest.raises(ValueError, match=words) as error:
        Interactions.read(root)
    assert name in str(error.value)
    assert pairs(Interactions.read([root / "latest.csv", root / name])) == BOTH


def export(rows):
    """Ten rows a day, with these numbers."""
    return "user,item,date\n" + "".join(f"{n % 10},x,2024-01-{n // 10 + 10}\n" for n in rows)


@pytest.mark.parametrize("later", [range(50), range(30, 90), range(40, 90)])
def test_files_that_overlap_are_refused_while_repeats_count(folder, later):
    root = folder({"a.csv": export(range(50)), "b.csv": export(later), "c.csv": export([99])})
    for path in (root, sorted(root.iterdir())):
        with pytest.raises(ValueError, match=r"a\.csv and .*b\.csv overlap.*count_repeats"):
            Interactions.read(path, count_repeats=True)
    assert len(Interactions.read(root)) == 10


@pytest.mark.parametrize(
    "parts", [(range(45), range(45, 90)), ([0, *range(0, 90, 2)], [0, *range(1, 90, 2)])]
)
def test_a_log_in_parts_counts_as_the_whole_does(folder, read, parts):
    root = folder({f"part-{n}.csv": export(rows) for n, rows in enumerate(parts)})
    whole = read(export([*parts[0], *parts[1]]), count_repeats=True)
    assert pairs(Interactions.read(root, count_repeats=True)) == pairs(whole)


def test_nothing_to_read(folder):
    root = folder({"_SUCCESS": ""})
    for path, error in (
        (root, ValueError),
        ([], ValueError),
        (3, TypeError),
        (root / "*.csv", OSError),
    ):
        with pytest.raises(error):
            Interactions.read(path)
    with pytest.raises(ValueError, match=r"a\.csv: Found no user"):
        Interactions.read(folder({"a.csv": "p,q\n1,2\n", "b.csv": "r,s\n1,2\n"}))


def test_a_table_of_items(folder):
    root = folder({"items.csv": 'Items\n\nmovieId;title;tags\n7.0;"A; b";\n;;\n8.0;007;x|y\n'})
    frame = read_table(root / "items.csv")
    assert frame.to_dict("list") == {
        "movieId": ["7.0", "8.0"],
        "title": ["A; b", "007"],
        "tags": [None, "x|y"],
    }


@pytest.mark.parametrize(
    "text",
    [
        "007\na b\n",
        '\ufeff"Item ID"\r\n"007"\r\n\r\n"a b"\r\n',
        "title,sku\nx,007\ny,a b\n",
        "id,title\n007,x\na b,y\n",
        '{"item": "007"}\n{"item": "a b"}\n',
    ],
)
def test_a_list_of_ids(folder, text):
    assert read_ids(folder({"ids.txt": text}) / "ids.txt")["item"].tolist() == ["007", "a b"]


@pytest.mark.parametrize(
    ("name", "like", "other"), [("clicked", "1", "0"), ("event", "purchase", "view")]
)
def test_a_file_without_the_column_that_tells_likes_loses_no_row(folder, name, like, other):
    first = f"user,item,{name}\n1,x,{like}\n1,y,{other}\n"
    paths = sorted(folder({"day-1.csv": first, "day-2.csv": "user,item\n2,y\n"}).iterdir())
    with pytest.raises(ValueError, match=f"{name}.*some of the files lack it"):
        Interactions.read(paths)
    assert len(Interactions.read(paths, every_row=True)) == 3
