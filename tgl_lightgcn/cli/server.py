"""The HTTP server, and the model that follows its file. ``docs/cli.md`` lists the requests."""

import asyncio
import gc
import re
import shutil
import socket
import tempfile
import threading
import time
import warnings
from argparse import Namespace
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timezone
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
import uvicorn
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .._storage import StrPath
from ..recsys.recommender import Recommender
from .bodies import Body, ForItems, Id, Items, Recommend, RecommendFor, Score, Users
from .output import complain, records, show, to_json
from .shared_file import changing, identity

POLL_SECONDS = 0.5
MAX_BODY_BYTES = 1 << 20
MAX_ROWS = 100_000  # of an answer

Ask = Callable[..., pd.DataFrame]
Change = Callable[[Recommender, list[Id]], object]


class WatchedModel:
    """The last model that loaded from ``path``, and the ``error`` if a later one did not."""

    def __init__(self, path: Path, device: str | None) -> None:
        self._path = path
        self._device = device
        self._seen = self._tried = identity(path)
        self._loading = threading.Lock()  # keeps an older model from replacing a newer one
        self._load(path)

    def watch(self) -> None:
        while True:
            time.sleep(POLL_SECONDS)
            with self._loading:
                self.poll()

    def edit(self, change: Change, items: list[Id]) -> None:
        """Change the file under its lock, and serve the result at once."""
        with changing(self._path, self._path, self._device) as recommender:
            change(recommender, items)
        with self._loading:
            self._seen = self._tried = identity(self._path)
            self._load(self._path)

    def poll(self) -> None:
        """Load the file if it has changed. A failure counts only once the file stays the same."""
        before = self._seen
        self._seen = identity(self._path)
        if self._seen == self._tried:
            return
        if self._seen != before:
            # The file may still be written in place, which would crash a reader that maps it.
            with suppress(Exception), tempfile.TemporaryDirectory() as folder:
                self._load(shutil.copyfile(self._path, Path(folder, "model")))
                self._tried = self._seen
            return
        self._tried = self._seen
        try:
            self._load(self._path)
        except Exception as error:  # whatever is wrong with the new file, the old model serves
            self.error: str | None = str(error)
            complain(f"Keeping the model of {self.loaded_at}. {error}", "warning")

    def _load(self, path: StrPath) -> None:
        recommender = Recommender.load(path, self._device)
        # This builds the tables of ids now, and not in the first request.
        recommender.recommend(recommender.user_ids[0], deny=recommender.item_ids[0])
        self.recommender = recommender
        self.error = None
        self.loaded_at = datetime.now(timezone.utc).isoformat(timespec="milliseconds")


def run(options: Namespace) -> None:
    model = WatchedModel(options.model_file, options.device)
    server = uvicorn.Server(uvicorn.Config(make_app(model, options.writable), log_level="warning"))
    warnings.simplefilter("ignore")  # they are about a request, whose answer lists unknown ids
    ipv6 = ":" in options.host
    family = socket.AF_INET6 if ipv6 else socket.AF_INET
    with socket.create_server((options.host, options.port), family=family) as listener:
        # Connections inherit this. Without it, each body waits 40 ms behind its headers.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        url = ("http://[{}]:{}" if ipv6 else "http://{}:{}").format(*listener.getsockname())
        show(options, {"url": url}, f"Serving {options.model_file} at {url}")
        threading.Thread(target=model.watch, daemon=True).start()
        gc.freeze()  # or a large body makes the collector walk through all modules many times
        server.run([listener])


def make_app(model: WatchedModel, writable: bool) -> FastAPI:
    """A request reads ``model.recommender`` once, so a new model never disturbs it."""
    refusals: dict[Any, Callable[..., Any]] = {
        RequestValidationError: _invalid,
        KeyError: lambda _, error: _json(404, detail=error.args[0]),
        ValueError: lambda _, error: _json(400, detail=str(error)),
        OSError: lambda _, error: _json(503, detail=str(error)),
    }
    app = FastAPI(title="tgl-lightgcn", docs_url=None, redoc_url=None, exception_handlers=refusals)
    app.add_middleware(_with_body_limit)

    def add_query(route: str, body: type[Body], ask: Ask) -> None:
        @app.post(route)
        def query(request: body) -> Response:  # type: ignore[valid-type]
            return _answer(model.recommender, ask, dict(request))

    def add_change(route: str, change: Change) -> None:
        @app.post(route)
        async def edit(request: Items) -> Response:
            if not writable:
                raise HTTPException(403, "This server is read-only. Start it with --writable.")
            # asyncio's threads wait for the lock. Reads run on FastAPI's, which so stay free.
            await asyncio.to_thread(model.edit, change, request.items)
            return blocked()

    add_query("/recommend", Recommend, Recommender.recommend)
    add_query("/recommend_for", RecommendFor, Recommender.recommend_for)
    add_query("/similar", ForItems, Recommender.similar_items)
    add_query("/related", ForItems, Recommender.related_items)
    add_query("/seen", Users, Recommender.seen)
    add_change("/block", Recommender.block)
    add_change("/unblock", Recommender.unblock)

    @app.post("/score")
    def score(request: Score) -> Response:
        pairs = pd.DataFrame(map(vars, request.pairs), dtype=object)
        return _json(results=records(model.recommender.score(pairs, unknown=request.unknown)))

    @app.get("/blocked")
    def blocked() -> Response:
        return _json(blocked=model.recommender.blocked)

    @app.get("/health")
    async def health() -> Response:
        users, items = model.recommender.snapshot.num_nodes
        return _json(
            status="ok",
            users=users,
            items=items,
            loaded_at=model.loaded_at,
            reload_error=model.error,
        )

    return app


def _answer(recommender: Recommender, ask: Ask, fields: dict[str, Any]) -> Response:
    if ask is not Recommender.recommend_for:  # whose items make one list
        _check_size(len(fields.get("users") or fields["items"]) * fields.get("k", 1))
    table = ask(recommender, **fields)
    _check_size(len(table))
    answer = {"results": records(recommender.with_titles(table))}
    for name in ("allow", "deny"):
        ids = fields.get(name) or ()
        ids = chain(*ids.values()) if isinstance(ids, dict) else ids
        if unknown := [one for one in ids if recommender.snapshot.items.index(one) < 0]:
            answer[f"unknown_in_{name}"] = unknown
    return _json(**answer)


def _check_size(rows: int) -> None:
    if rows > MAX_ROWS:
        raise HTTPException(422, f"An answer has at most {MAX_ROWS:,} rows. Ask for fewer.")


def _json(code: int = 200, /, **content: object) -> Response:
    return Response(to_json(content), code, media_type="application/json")


def _invalid(_: Request, error: RequestValidationError) -> Response:
    faults = error.errors()[:5]
    detail = "; ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in faults)
    detail = re.sub(r"\.function-\w+\[.*?\](?=[.:])", "", detail)  # pydantic's names of our types
    if len(faults[0]["loc"]) == 1:
        detail += ". Send a JSON object, with Content-Type: application/json."
    return _json(422, detail=detail)


def _with_body_limit(app: ASGIApp) -> ASGIApp:
    """Stop reading a request at the limit, whether or not it has told its length."""

    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        size = 0

        async def limited() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            if size > MAX_BODY_BYTES:
                raise HTTPException(413, f"A body has at most {MAX_BODY_BYTES:,} bytes.")
            return message

        await app(scope, limited, send)

    return answer
