import pytest

from tgl_lightgcn import Interactions


@pytest.fixture
def read(tmp_path):
    def read(content, name="log.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return Interactions.read(tmp_path / name, **options)

    return read
