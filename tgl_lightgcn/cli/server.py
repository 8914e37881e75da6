"""The HTTP server, and the model that follows its file. ``docs/serving.md`` lists the requests."""

import json
import logging
import shutil
import socket
import sys
import tempfile
import threading
from argparse import Namespace
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import Annotated, Any, Literal

import pandas as pd
import uvicorn
from fastapi import FastAPI, HTTPException, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .._storage import StrPath, editing, identity
from ..recsys.recommender import Recommender
from .output import show

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.5
MAX_BODY_BYTES = 1 << 20
MAX_K = 1000
MAX_IDS = 1000
MAX_ROWS = 100_000  # of an answer
MAX_PAIRS = 10_000

Id = str | int
IdList = Annotated[list[Id], BeforeValidator(lambda ids: ids if isinstance(ids, list) else [ids])]
Asked = Annotated[IdList, Field(min_length=1, max_length=MAX_IDS)]
_SHORT = Field(max_length=MAX_IDS)
Cart = Annotated[IdList, _SHORT] | Annotated[dict[str, float], _SHORT]
PerUser = dict[str, IdList]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)  # a misspelt `deny` must not pass


class Lists(Strict):
    k: int = Field(10, ge=1, le=MAX_K)
    allow: IdList | None = None
    deny: IdList | None = None
    tags: IdList | None = None
    max_per_tag: int | None = Field(None, ge=1)


class Recommend(Lists):
    users: Asked
    allow: IdList | PerUser | None = None  # type: ignore[assignment]
    deny: IdList | PerUser | None = None  # type: ignore[assignment]
    session: Cart | dict[str, Cart] | None = None
    exclude_seen: bool = True
    unknown: Literal["error", "popular", "trending"] = "error"


class RecommendFor(Lists):
    items: Cart
    exclude_seen: bool = True
    unknown: Literal["error", "ignore", "trending"] = "error"


class ForItems(Lists):
    items: Asked
    unknown: Literal["error", "trending"] = "error"


class Users(Strict):
    users: Asked


class Items(Strict):
    items: Asked


class Pair(Strict):
    user: Id
    item: Id


class Score(Strict):
    pairs: list[Pair] = Field(min_length=1, max_length=MAX_PAIRS)
    unknown: Literal["error", "ignore"] = "error"


class WatchedModel:
    """The last model that loaded from ``path``, and the ``error`` if a later one did not."""

    def __init__(self, path: Path, device: str | None) -> None:
        self._path, self._device = path, device
        self._seen = self._tried = identity(path)
        self._loading = threading.Lock()
        self._load(path)

    def watch(self, stopped: threading.Event) -> None:
        while not stopped.wait(POLL_SECONDS):
            with self._loading:
                self.poll()

    def edit(self, change: Callable[[Recommender], object]) -> None:
        """Change the file under its lock, and serve the result at once."""
        with editing(self._path), self._loading:
            recommender = Recommender.load(self._path, self._device)
            change(recommender)
            recommender.save(self._path)
            self._seen = self._tried = identity(self._path)
            self._load(self._path)

    def poll(self) -> None:
        """Load the file if it has changed. A failure counts only once the file stays the same."""
        before, self._seen = self._seen, identity(self._path)
        if self._seen == self._tried:
            return
        if self._seen != before:
            # The file may still be written in place, which would crash a reader that maps it.
            with suppress(Exception), tempfile.TemporaryDirectory() as folder:
                self._load(shutil.copy(self._path, folder))
                self._tried = self._seen
            return
        self._tried = self._seen
        try:
            self._load(self._path)
        except Exception as error:  # whatever is wrong with the new file, the old model serves
            self.error: str | None = str(error)
            logger.warning("Keeping the model of %s. %s", self.loaded_at, error)

    def _load(self, path: StrPath) -> None:
        recommender = Recommender.load(path, self._device)
        # This builds the tables of ids now, and not in the first request.
        recommender.recommend(recommender.user_ids[0], deny=recommender.item_ids[0])
        self.recommender, self.error = recommender, None
        self.loaded_at = datetime.now(timezone.utc).isoformat(timespec="milliseconds")


def run(options: Namespace) -> None:
    model, stopped = WatchedModel(options.model_file, options.device), threading.Event()
    server = uvicorn.Server(uvicorn.Config(make_app(model, options.writable), log_level="warning"))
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


def make_app(model: WatchedModel, writable: bool = False) -> FastAPI:
    """A request reads ``model.recommender`` once, so a new model never disturbs it."""
    app = FastAPI(title="tgl-lightgcn", docs_url=None, redoc_url=None)
    app.add_middleware(_BodyLimit)
    app.add_exception_handler(RequestValidationError, _invalid)
    app.add_exception_handler(KeyError, lambda _, error: _json({"detail": error.args[0]}, 404))
    app.add_exception_handler(ValueError, lambda _, error: _json({"detail": str(error)}, 400))
    app.add_exception_handler(OSError, lambda _, error: _json({"detail": str(error)}, 503))

    def edit(change: Callable[[Recommender], object]) -> Response:
        if not writable:
            raise HTTPException(403, "This server is read-only. Start it with --writable.")
        model.edit(change)
        return blocked()

    @app.post("/recommend")
    def recommend(request: Recommend) -> Response:
        return _lists(model.recommender, "recommend", request, len(request.users))

    @app.post("/recommend_for")
    def recommend_for(request: RecommendFor) -> Response:
        if not request.items and request.unknown != "trending":
            raise HTTPException(422, 'items: Give at least one, or "unknown": "trending".')
        return _lists(model.recommender, "recommend_for", request, 1)

    @app.post("/similar")
    def similar(request: ForItems) -> Response:
        return _lists(model.recommender, "similar_items", request, len(request.items))

    @app.post("/related")
    def related(request: ForItems) -> Response:
        return _lists(model.recommender, "related_items", request, len(request.items))

    @app.post("/seen")
    def seen(request: Users) -> Response:
        _check_size(len(table := model.recommender.seen(request.users)))
        return _json({"results": _records(table)})

    @app.get("/blocked")
    def blocked() -> Response:
        return _json({"blocked": model.recommender.blocked})

    @app.post("/block")
    def block(request: Items) -> Response:
        return edit(lambda recommender: recommender.block(request.items))

    @app.post("/unblock")
    def unblock(request: Items) -> Response:
        return edit(lambda recommender: recommender.unblock(request.items))

    @app.post("/score")
    def score(request: Score) -> Response:
        pairs = pd.DataFrame([vars(pair) for pair in request.pairs], dtype=object)
        scored = model.recommender.score(pairs, unknown=request.unknown)
        return _json({"results": _records(scored.astype(object).where(scored.notna(), None))})

    @app.get("/health")
    async def health() -> Response:
        users, items = model.recommender.snapshot.num_nodes
        facts = {"users": users, "items": items, "loaded_at": model.loaded_at}
        return _json({"status": "ok", **facts, "reload_error": model.error})

    return app


def _lists(recommender: Recommender, method: str, request: Lists, count: int) -> Response:
    _check_size(count * request.k)
    arguments, items = dict(request), recommender.snapshot.items
    answer: dict[str, list[Id]] = {}

    def known(ids: Any, name: str) -> Any:
        """``ids`` without the unknown ones. The answer lists those, as a warning would be lost."""
        if isinstance(ids, dict):
            return {user: known(own, name) for user, own in ids.items()}
        if unknown := [one for one in ids if items.index(one) < 0]:
            answer.setdefault(f"unknown_in_{name}", []).extend(unknown)
        return [one for one in ids if items.index(one) >= 0] if unknown else ids

    for name in ("allow", "deny"):
        arguments[name] = arguments[name] and known(arguments[name], name)
    return _json({"results": _records(getattr(recommender, method)(**arguments)), **answer})


def _check_size(rows: int) -> None:
    if rows > MAX_ROWS:
        raise HTTPException(422, f"An answer has at most {MAX_ROWS:,} rows. Ask for fewer.")


def _records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    names = frame.columns.tolist()
    return [dict(zip(names, row, strict=True)) for row in frame.to_numpy(object).tolist()]


def _json(content: dict[str, Any], status: int = 200) -> Response:
    return Response(json.dumps(content), status, media_type="application/json")


def _invalid(_: Any, error: Any) -> Response:
    faults = error.errors()[:5]
    detail = "; ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in faults)
    if len(faults[0]["loc"]) == 1:
        detail += ". Send a JSON object, with Content-Type: application/json."
    return _json({"detail": detail}, 422)


class _BodyLimit:
    """Stops reading a request at the limit, whether or not it has told its length."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        size = 0

        async def limited() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            if size > MAX_BODY_BYTES:
                raise HTTPException(413, f"A body has at most {MAX_BODY_BYTES:,} bytes.")
            return message

        await self._app(scope, limited, send)
