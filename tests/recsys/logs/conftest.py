from contextlib import contextmanager
from unittest.mock import Mock

import duckdb
import pytest

from tgl_lightgcn import Interactions

KEEPS_NO_FILES = {"enable_external_file_cache": False, "temp_directory": ""}


@pytest.fixture
def read(tmp_path):
    def read(content, name="log.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return Interactions.read(tmp_path / name, **options)

    return read


@pytest.fixture(scope="package")
def engines():
    return {}


@pytest.fixture(autouse=True)
def one_engine(engines, monkeypatch):
    """Gives each read an empty database in a running DuckDB, whose start outlasts a small read.

    It has the reader's own settings. The tests in other folders start a new one for each read.
    """

    @contextmanager
    def connect(config):
        settings = frozenset(pair for pair in config.items() if pair[0] != "temp_directory")
        if settings not in engines:
            engines[settings] = start(config={**dict(settings), **KEEPS_NO_FILES})
        with engines[settings].cursor() as connection:
            connection.execute("ATTACH ':memory:' AS scratch; USE scratch")
            try:
                yield connection
            finally:
                connection.execute("USE memory; DETACH scratch")

    start = duckdb.connect
    monkeypatch.setattr("tgl_lightgcn.recsys.logs.read.database.duckdb", Mock(connect=connect))
