"""New processes that start with torch and PyG imported, which saves each of them seconds.

They are forked from a server that has run nothing else, and that has not imported our package.
A check of what happens as Python starts or exits, or of OpenMP's threads in our kernels, needs
``support.python`` instead.
"""

import gc
import multiprocessing
import os
import sys

if sys.platform == "linux":
    _CONTEXT = multiprocessing.get_context("forkserver")
    _CONTEXT.set_forkserver_preload(["torch_geometric"])
else:
    _CONTEXT = multiprocessing.get_context("spawn")


def together(code, *arguments, environments):
    """Run ``code`` at once in a process for each of ``environments``, and give their statuses."""
    processes = [
        _CONTEXT.Process(target=_run, args=(code, arguments, {**os.environ, **environment}))
        for environment in environments
    ]
    for process in processes:
        process.start()
    try:
        for process in processes:
            process.join(600)
        return [process.exitcode for process in processes]
    finally:
        for process in processes:
            process.kill()


def forked(code, *arguments):
    """The exit status of ``python -c code *arguments``."""
    return together(code, *arguments, environments=[{}])[0]


def _run(code, arguments, environment):
    gc.freeze()
    os.environ.update(environment)
    sys.argv = ["-c", *map(str, arguments)]
    exec(code, {"__name__": "__main__"})
