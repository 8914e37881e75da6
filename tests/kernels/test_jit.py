"""A compile cache that cannot be used costs time, and nothing else."""

import errno
import os

import numba
import pytest

from tgl_lightgcn.kernels.cpu.jit import compiled


def new_kernel():
    def double(number):
        return 2 * number

    return compiled(double)


@pytest.mark.parametrize("call", ["os.makedirs", "os.replace"])
@pytest.mark.parametrize("index", ["missing", "empty", "unreadable"])
def test_a_cache_that_cannot_be_written_stops_nothing(tmp_path, monkeypatch, index, call):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    new_kernel()(1)
    (path,) = tmp_path.rglob("*.nbi")
    path.unlink()
    {"missing": path.exists, "empty": path.touch, "unreadable": path.mkdir}[index]()
    imported_before = new_kernel()
    monkeypatch.setattr(call, refuse)
    assert imported_before(2) == 4 and new_kernel()(3) == 6
