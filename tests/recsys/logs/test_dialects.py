import pytest

from tests.recsys.logs.support import pairs

ROWS = [(f"u{n // 3}", f"i{n % 3}") for n in range(9)]


def table(notes, separator="\t", last=True):
    rows = [(*row, notes.get(n, "fine")) for n, row in enumerate(ROWS)]
    rows = [("user", "item", "note"), *rows]
    return "".join(separator.join(row if last else row[::-1]) + "\n" for row in rows)


@pytest.mark.parametrize("last", [True, False])
@pytest.mark.parametrize(
    "notes",
    [
        {1: '"good for', 6: 'the 12"', 7: '"Bright" and cheap'},
        {1: "'tis", 2: 'the 12" one', 5: "a dog's"},
        {1: '"', 4: '"', 8: '"'},
        {8: '"never closed'},
        {0: '"Bright" and cheap'},
        {2: 'the 12" one'},
        {0: 'the 12" one\n  ', 4: '"x" y\n'},
        {1: '"two\nlines"', 2: '"a\ttab"', 3: '"say ""hi"""'},
        {1: '"one\n\tindented\n\tlist"'},
    ],
)
def test_quotes_in_a_tsv_lose_no_row(read, notes, last):
    assert pairs(read(table(notes, last=last), "log.tsv")) == ROWS


@pytest.mark.parametrize("notes", [{1: '"good for', 6: '12"'}, {1: "'tis", 2: "dogs'", 3: '1" x'}])
def test_two_quotes_never_swallow_the_rows_between_them(read, notes):
    with pytest.raises(ValueError, match="runs on into the next rows"):
        read(table(notes), "log.tsv")


@pytest.mark.parametrize("note", ['"Bright" and cheap', '"never closed', r"a\, b", r'"a\" b'])
@pytest.mark.parametrize("row", [0, 8])
def test_broken_quoting_with_commas_is_refused(read, note, row):
    with pytest.raises(ValueError, match=r"quote|Number of Columns"):
        read(table({row: note}, ","))


@pytest.mark.parametrize("separator", [",", "::", "\t"])
@pytest.mark.parametrize("last", [True, False])
@pytest.mark.parametrize(
    "note",
    [
        r'"the \"best\"@ they say"',
        r'"12\""',
        r'"C:\"',
        '"a@\n""b"""',
    ],
)
@pytest.mark.filterwarnings("error")
def test_each_way_to_escape(read, separator, note, last):
    assert pairs(read(table({7: note.replace("@", separator)}, separator, last))) == ROWS


@pytest.mark.parametrize("separator", ",\t")
@pytest.mark.parametrize("note", ['"a"', r'"a \"b\""', r"\N"])
def test_rows_may_be_short_whatever_the_quoting(read, separator, note):
    text = f'user,item,note,more\na,x\nb,"y",{note},1\n  \nc,z,\n'.replace(",", separator)
    assert pairs(read(text)) == [("a", "x"), ("b", "y"), ("c", "z")]


@pytest.mark.parametrize("note", ['"a"', r'"a \"b\""', "a"])
@pytest.mark.parametrize("rows", [1, 3000])
def test_rows_that_are_wider_than_the_header_are_refused(read, note, rows):
    with pytest.raises(ValueError, match=r"more fields|Number of Columns"):
        read("user\titem\tnote\n" + f"0\ta\tx\t{note}\n" * rows)


def test_a_field_may_span_lines_anywhere_in_a_long_file(read):
    text = "user,item,note\n" + 'a,x,"one line"\n' * 10_000 + 'b,y,"two\nlines"\nc,z,\n'
    assert pairs(read(text)) == [("a", "x"), ("b", "y"), ("c", "z")]


def test_quotes_and_backslashes_in_ids(read):
    assert read('user\titem\na\t"Weird Al" Y\na\t"Heroes"\n').item_ids == [
        '"Heroes"',
        '"Weird Al" Y',
    ]
    assert read('"user"\t"item"\n"a"\t"Heroes"\n').item_ids == ["Heroes"]
    assert read('user,item\na,"12\\" x"\na,"c:\\\\d"\n').item_ids == ['12" x', "c:\\d"]
    assert read("user,item\n#a,'x'\nDOM\\b,'y'\n").user_ids == ["#a", "DOM\\b"]


def test_a_quoted_file_that_was_cut_short_is_refused(read):
    for separator in ",\t":
        with pytest.raises(ValueError, match=r"Line: 3 .*quote"):
            read('"user","item"\n"a","x"\n"b","y'.replace(",", separator))


@pytest.mark.parametrize(
    ("header", "user", "item"),
    [
        ("userID,artistID,weight", "userID", "artistID"),
        ("parent_asin,user_id,n", "user_id", "parent_asin"),
        ("parent_asin,asin,user_id", "user_id", "asin"),
        ("StockCode,Customer ID,InvoiceDate", "Customer ID", "StockCode"),
        ("user,artist_id,track", "user", "track"),
        ("anime_id:token,user_id:token,x:float_seq", "user_id:token", "anime_id:token"),
    ],
)
def test_usual_names(read, header, user, item):
    columns = read(f"{header}\n1,2,3\n").columns
    assert (columns["user"], columns["item"]) == (user, item)
    assert ("time" in columns) == ("Date" in header)


@pytest.mark.parametrize(
    "text",
    [
        "who,what,role,kind\nann,emma,guest,toy\nbob,dune,member,book\ncy,emma,guest,toy\n",
        "who,what,role,kind\nbob,dune,member,book\nann,emma,guest,toy\n",
        "who,what\nann,emma\nmember,book\nbob,dune\n",
    ],
)
def test_a_row_is_never_the_header(read, text):
    with pytest.raises(ValueError, match="Found no user"):
        read(text)


@pytest.mark.parametrize(
    ("name", "separator", "options"),
    [
        ("a.csv", ",", {"columns": ["user", "item", "a", "b"]}),
        ("a.txt", " ", {"format": "lists"}),
        ("ratings.dat", "::", {}),
        ("u.data", "\t", {}),
    ],
)
def test_a_header_is_never_a_row(read, name, separator, options):
    rows = "1,5,5,5\n2,6,6,6\n".replace(",", separator)
    log = read("user,item,x,y\n".replace(",", separator) + rows, name, **options)
    assert pairs(log) == [("1", "5"), ("2", "6")]
    with pytest.raises(ValueError, match=r"looks like a header|Found no user"):
        read("who,what,x,y\n".replace(",", separator) + rows, name, **options)
    assert "ann" in read("ann,5,5,5\n".replace(",", separator) + rows, name, **options).user_ids


@pytest.mark.parametrize(
    "text", ["1:5 6\n2:5\n", "1: 5 6\n2: 5\n", "1 : 5 6\n2 :5\n", "1: 5\n1: 6\n2: 5"]
)
def test_a_colon_may_end_the_user_of_a_list(read, text):
    assert pairs(read(text, format="lists")) == [("1", "5"), ("1", "6"), ("2", "5")]


def test_other_marks_in_lists(read):
    assert pairs(read("u:1 i:5\nu:2 i:5\n", format="lists")) == [("u:1", "i:5"), ("u:2", "i:5")]
    assert read("u:1 5\nu:2 5\n", format="lists").user_ids == ["u:1", "u:2"]
    for text in ("1\t5,6\n2\t5\n", "1: 5, 6\n2: 5\n"):
        with pytest.raises(ValueError, match="commas"):
            read(text, format="lists")


@pytest.mark.parametrize(
    "name", ["a.json.csv", "a.parquet.tsv", "a.json.txt", "a.parquet.txt", "a.xlsx.csv"]
)
def test_the_last_suffix_names_the_format(read, name):
    assert pairs(read("user,item\na,x\n", name)) == [("a", "x")]
    assert pairs(read('{"user": "a", "item": "x"}', "a.csv.json")) == [("a", "x")]


def test_json_keys_may_differ_in_spelling(read):
    text = '{"user": 1, "Item": "a", "a/b": 1}\n{"USER": 2, "item": "b", "A/B": 2}\n'
    assert pairs(read(text, "a.jsonl", weight="ab")) == [("1", "a", 1), ("2", "b", 2)]
    assert len(read('{"user": 1, "item": 2, "id": 3, "_id": 4}', "a.jsonl")) == 1
    both = '{"user": 1, "User": 2, "item": "a"}'
    with pytest.raises(ValueError, match=r'\["1","2"\].*lists'):
        read(both, "a.jsonl")
    assert read(both, "a.jsonl", user="User").user_ids == ["2"]
