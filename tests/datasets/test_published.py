import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.support import RATES, python
from tgl_lightgcn import datasets
from tgl_lightgcn.datasets import PUBLISHED, AmazonBook, Gowalla, Yelp2018, download
from tgl_lightgcn.datasets.adjacency_list import parse_edges, parse_ids
from tgl_lightgcn.datasets.download import blob_id

FILES = {
    "train.txt": b"0 0 1\n1 2\n",
    "test.txt": b"0 2\n1\n",
    "user_list.txt": b"org_id remap_id\nann 0\nbo 1\n",
    "item_list.txt": b"org_id remap_id\n0060 0\nb 1\nc 2\n",
}


@pytest.fixture
def tiny(tmp_path, monkeypatch):
    """A data set class on a loopback server, whose ``faults`` say how to spoil a reply."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.rsplit("/", 1)[1]
            body, fault = FILES[name], Tiny.faults.get(name)
            Tiny.requests.append(name)
            fault = fault if Tiny.requests.count(name) <= Tiny.spoilt else None
            if fault == "dropped":
                return
            self.send_response({"missing": 404, "busy": 429, "down": 503}.get(fault, 200))
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write({"cut": body[:4], "corrupt": body[::-1]}.get(fault, body))

    monkeypatch.setattr(download, "_PAUSES", (0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    for name, content in FILES.items():
        (tmp_path / name).write_bytes(content)

    class Tiny(Gowalla):
        url = f"http://127.0.0.1:{server.server_port}"
        _counts = (3, 1, 2, 3)
        _blob_ids = tuple(blob_id(tmp_path / name) for name in FILES)

    Tiny.faults, Tiny.spoilt, Tiny.requests, Tiny.server = {}, 99, [], server
    yield Tiny
    server.shutdown()
    server.server_close()


def test_downloads_and_gives_the_documented_form(tiny, tmp_path):
    for _ in ("from raw", "from processed"):
        (data,) = tiny(tmp_path / "root")
        assert data[RATES].edge_index.tolist() == [[0, 0, 1], [0, 1, 2]]
        assert data[RATES].edge_label_index.tolist() == [[0], [2]]
        assert data["item", "rated_by", "user"].edge_index.tolist() == [[0, 1, 2], [0, 0, 1]]
        assert data["item"].ids == ["0060", "b", "c"] and data.validate()


@pytest.mark.parametrize("fault", ["cut", "corrupt", "missing"])
def test_a_bad_reply_leaves_no_file(tiny, tmp_path, fault):
    tiny.faults["test.txt"] = fault
    with pytest.raises(OSError, match=r"Could not download test\.txt"):
        tiny(tmp_path / "root")
    assert [path.name for path in (tmp_path / "root/raw").iterdir()] == ["train.txt"]
    assert tiny.requests.count("test.txt") == (1 if fault == "missing" else 3)
    tiny.faults.clear()
    assert len(tiny(tmp_path / "root")) == 1


@pytest.mark.parametrize("fault", ["cut", "corrupt", "dropped", "busy", "down"])
def test_a_passing_fault_is_tried_again(tiny, tmp_path, fault):
    tiny.faults["test.txt"], tiny.spoilt = fault, 2
    assert tiny(tmp_path / "root")[0][RATES].edge_label_index.tolist() == [[0], [2]]
    assert tiny.requests.count("test.txt") == 3


def test_the_names_are_listed_without_torch():
    code = "import sys, tgl_lightgcn.datasets as d; print(*d.PUBLISHED, 'torch' in sys.modules)"
    assert python("-c", code).stdout.split() == [*PUBLISHED, "False"]
    assert {"gowalla", "yelp2018", "amazon-book"} <= set(PUBLISHED)
    assert all(getattr(datasets, cls)._folder == name for name, cls in PUBLISHED.items())


def test_with_no_network_the_error_says_what_to_put_where(tiny, tmp_path):
    tiny.server.shutdown()
    tiny.server.server_close()
    with pytest.raises(OSError, match=r"put train\.txt, test\.txt, .* in .*root/raw"):
        tiny(tmp_path / "root")
    for name, content in FILES.items():
        (tmp_path / "root/raw" / name).write_bytes(content.replace(b"\n", b"\r\n"))
    assert tiny(tmp_path / "root")[0].num_edges == 6
    (tmp_path / "root/raw/train.txt").write_text("0 0 1\n")
    with pytest.raises(ValueError, match=r"train\.txt has 2 entries"):
        tiny(tmp_path / "root")


def test_transforms_and_reloading_with_no_pickle(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "load", None)
    calls = []

    def mark(data):
        calls.append(1)
        data["user"].x, data.note = torch.ones(2, 1), "marked"
        return data

    for options, expected in (
        ({}, 1),
        ({}, 1),
        ({"force_reload": True}, 2),
        ({"transform": mark}, 3),
    ):
        data = tiny(tmp_path / "root", pre_transform=mark, **options)[0]
        assert (len(calls), data.note, data["user"].x.sum()) == (expected, "marked", 2)
    assert "x" not in tiny(tmp_path / "root")[0]["user"]
    (tmp_path / "root/processed/data.safetensors").write_bytes(b"cut")
    with pytest.raises(ValueError, match="force_reload"):
        tiny(tmp_path / "root")


def test_a_version_1_processed_file_opens(tiny, tmp_path, monkeypatch):
    (tmp_path / "root/processed").mkdir(parents=True)
    stored = Path(__file__).parent.parent / "stored/dataset-v1.safetensors"
    shutil.copy(stored, tmp_path / "root/processed/data.safetensors")
    monkeypatch.setattr(tiny, "_read", None)
    assert tiny(tmp_path / "root")[0]["user"].ids == ["ann", "bo"]


@given(
    st.lists(st.lists(st.integers(0, 9), min_size=1), min_size=1),
    st.sampled_from([" ", "\t", "  "]),
    st.sampled_from(["\n", "\r\n", " \n\n"]),
)
def test_the_parser_takes_any_blanks(tmp_path, lines, gap, end):
    (tmp_path / "f").write_bytes("".join(gap.join(map(str, line)) + end for line in lines).encode())
    expected = [[user, item] for user, *items in lines for item in items]
    assert parse_edges(tmp_path / "f", 10, 10).T.tolist() == expected


@pytest.mark.parametrize(
    "line", [b"1 -2", b"1 2.0", b"1,2", b"1 10", b"10 1", b"1 1_0", b"1 \xff", "1 ٣".encode()]
)
def test_the_parser_refuses_the_rest_with_file_and_line(tmp_path, line):
    (tmp_path / "train.txt").write_bytes(b"0 1\n\n" + line)
    with pytest.raises(ValueError, match=r"train\.txt, line 3"):
        parse_edges(tmp_path / "train.txt", 10, 10)


@pytest.mark.parametrize("text", ["a 0\nb 0", "a 1", "a b 0", "a x"])
def test_a_wrong_id_list_is_refused(tmp_path, text):
    (tmp_path / "ids.txt").write_text(text)
    with pytest.raises(ValueError, match=r"ids\.txt"):
        parse_ids(tmp_path / "ids.txt")


def linked(source, root):
    (root / "raw").mkdir()
    for path in (source / "raw").iterdir():
        (root / "raw" / path.name).symlink_to(path.resolve())
    return root


def test_yelp(real_data, tmp_path):
    data = Yelp2018(linked(real_data / "yelp2018", tmp_path))[0]
    assert data[RATES].edge_label_index.size(1) == 324_147


def test_gowalla_matches_its_hashes(real_data, tmp_path):
    dataset = Gowalla(linked(real_data / "gowalla", tmp_path))
    assert tuple(blob_id(Path(path)) for path in dataset.raw_paths) == Gowalla._blob_ids


def test_amazon_book_with_a_generated_train_file(real_data, tmp_path):
    train = linked(real_data / "amazon-book", tmp_path) / "raw/train.txt"
    train.unlink(missing_ok=True)
    counts = [45 + (user < 2_380_730 - 45 * 52_643) for user in range(52_643)]
    train.write_text(
        "\n".join(" ".join(map(str, [u, *range(u, u + n)])) for u, n in enumerate(counts))
    )
    data = AmazonBook(tmp_path)[0]
    assert data[RATES].edge_label_index[0].unique().numel() == 52_643 - 4
    assert data["item"].ids[0] == "0060090383"
