"""The command that answers over HTTP."""

import socket
import sys
import threading
from argparse import Namespace
from importlib.util import find_spec

from .output import show
from .watching import WatchedModel


def serve(options: Namespace) -> None:
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise ValueError("serve needs FastAPI and uvicorn. Install the extra 'serve'.")
    import uvicorn  # noqa: PLC0415

    from .http_api import make_app  # noqa: PLC0415

    model, stopped = WatchedModel(options.model_file, options.device), threading.Event()
    server = uvicorn.Server(uvicorn.Config(make_app(model), log_level="warning"))
    ipv6 = ":" in options.host
    family = socket.AF_INET6 if ipv6 else socket.AF_INET
    with socket.create_server((options.host, options.port), family=family) as listener:
        # Connections inherit this. Without it, each body waits 40 ms behind its headers.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        host, port = listener.getsockname()[:2]
        url = f"http://[{host}]:{port}" if ipv6 else f"http://{host}:{port}"
        show(options, {"url": url}, f"Serving {options.model_file} at {url}")
        sys.stdout.flush()
        threading.Thread(target=model.watch, args=(stopped,), daemon=True).start()
        try:
            server.run([listener])
        finally:
            stopped.set()
