"""Imports nothing heavy: xdist's first process runs no test, and its workers wait for it."""

import atexit
import gc
import os

import pytest

# With torch loaded, one full collection of garbage takes half a second.
gc.set_threshold(50_000)


def pytest_configure(config):
    config.add_cleanup(gc.unfreeze)
    if hasattr(config, "workerinput"):
        atexit.register(os._exit, 0)  # all is reported by then, and freeing it takes seconds


@pytest.hookimpl(wrapper=True)
def pytest_collection(session):
    plugins = session.config.pluginmanager
    if not plugins.has_plugin("dsession"):
        plugins.import_plugin("tests.fixtures")
    try:
        return (yield)
    finally:
        gc.freeze()
