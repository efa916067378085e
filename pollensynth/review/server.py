"""The review's server. It answers only this machine, and only below an address that holds its token."""

import json
import secrets
import signal
import socket
import webbrowser
from base64 import b64encode
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from threading import Thread
from typing import Annotated, Any, Self

import numpy as np
import uvicorn
from pydantic import BaseModel, Field, FiniteFloat, NonNegativeInt, ValidationError, model_validator
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pollensynth.charts import class_colours
from pollensynth.console import say
from pollensynth.counting.corrections import NOT_POLLEN
from pollensynth.counting.folder import open_count, under_review
from pollensynth.counting.quantities import wilson_interval
from pollensynth.counting.stored import StoredFrame
from pollensynth.errors import UserError
from pollensynth.review.embeddings import DETECTOR
from pollensynth.review.relink import relink
from pollensynth.review.session import Order, Session, Shown
from pollensynth.review.tiles import TILE_PX, Tiles
from pollensynth.taxonomy import POLLEN, ClassRole

ADDRESS, HOSTS = "127.0.0.1", ("127.0.0.1", "localhost")
PAGE = Path(__file__).with_name("page")
MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css"}
LARGEST_REQUEST = 50_000_000
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
KEPT = {"Cache-Control": "private, max-age=86400, immutable"}
# The report is a file in the folder, which may come from anyone, so it gets no share in the page's rights.
SANDBOXED = {
    "Content-Security-Policy": "sandbox; default-src 'none'; img-src data:; style-src 'unsafe-inline'"
}
VERIFIED, LEARNT, MOVED, INSIDE = 1, 2, 4, 8

Corners = tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
Ids = Annotated[list[int], Field(min_length=1)]


class Since(BaseModel):
    version: int = 0


class Gallery(BaseModel):
    shown: Shown = "counted"
    order: Order = "class"
    label: str | None = None
    sample: int | None = None
    like: int | None = None


class Questions(BaseModel):
    skipped: list[int] = []
    count: int = Field(1, ge=1, le=50)


class Naming(BaseModel):
    ids: Ids
    label: str
    role: ClassRole | None = None
    audit: bool = False


class Confirming(BaseModel):
    ids: Ids
    labels: list[str]

    @model_validator(mode="after")
    def _pair_off(self) -> Self:
        if len(self.ids) != len(self.labels):
            raise ValueError("each id needs a label")
        return self


class Adding(BaseModel):
    frame: NonNegativeInt
    box: Corners
    plane: NonNegativeInt = 0
    label: str


class Moving(BaseModel):
    id: int
    box: Corners


class Undoing(BaseModel):
    key: str


class Looking(BaseModel):
    """At a grain's frame, or at a frame by its number."""

    id: int | None = None
    frame: NonNegativeInt = 0


class Nothing(BaseModel):
    pass


class Api:
    """What the page asks. Each method takes its request's JSON, and holds the session's lock."""

    def __init__(self, session: Session) -> None:
        self.session = session

    def state(self, since: Since) -> dict[str, Any]:
        session, grains = self.session, self.session.grains
        state: dict[str, Any] = {"version": session.version, "progress": session.progress}
        state |= {"fault": session.fault, "tallied": session.is_tallied}
        if since.version == session.version:
            return state
        names, roles, audit = session.class_names, grains.policy.roles, grains.audit
        colours = class_colours(roles)
        last = next((action for action in reversed(session.undoable()) if action.answers), None)
        columns = {
            "labels": session.codes.astype("<u2"),
            "samples": grains.samples.astype("<u4"),
            "flags": (
                VERIFIED * grains.verified
                + LEARNT * grains.learnt
                + INSIDE * grains.inside
                + MOVED * grains.moved
            ).astype("u1"),
            "certainty": (100 * session.certainty.clip(0, 1)).round().astype("u1"),
        }
        return state | {
            "name": session.root.resolve().name,
            "samples": [sample.name for sample in session.stored.samples],
            "classes": [
                {
                    "name": name,
                    "role": roles.get(name, POLLEN),
                    "colour": "#{:02x}{:02x}{:02x}".format(*colours[name]),
                }
                for name in names
            ]
            + [{"name": NOT_POLLEN, "role": None, "colour": "#8b949e"}],
            "given": list(
                dict.fromkeys(a.label for each in session.undoable() for a in each.answers if a.label)
            ),
            "columns": {name: _by_id(grains.ids, column) for name, column in columns.items()},
            "audit": audit._asdict()
            | {"interval": audit.checked and wilson_interval(audit.wrong, audit.checked)},
            "learns": bool(session.learner),
            "offline": session.embedder.name == DETECTOR,
            "last": last and last.key,
        }

    def gallery(self, asked: Gallery) -> dict[str, Any]:
        ids = self.session.grains.ids
        return {
            "groups": [
                {"title": title, "ids": ids[rows].tolist()}
                for title, rows in self.session.gallery(**dict(asked))
            ]
        }

    def questions(self, asked: Questions) -> dict[str, Any]:
        return {"ids": self.session.grains.ids[self.session.questions(asked.count, asked.skipped)].tolist()}

    def audit(self, _: Nothing) -> dict[str, Any]:
        return {"ids": [] if (row := self.session.draw()) is None else [int(self.session.grains.ids[row])]}

    def frame(self, asked: Looking) -> dict[str, Any]:
        session, grains = self.session, self.session.grains
        number = asked.frame if asked.id is None else int(grains.frames[session.rows_of([asked.id])[0]])
        stored, rows = self.stored_frame(number), np.flatnonzero(grains.frames == number)
        rows = rows[(grains.rows[rows] >= 0) | grains.verified[rows]]  # without those whose adding was undone
        return {
            "frame": number,
            "frames": len(session.stored.frames),
            "name": f"{session.stored.frames[number][0].name} / {stored.frame.name}",
            "missing": not stored.is_at_hand(),
            "size": stored.frame.size,
            "depth": len(stored.frame.planes),
            "tile": TILE_PX,
            "grainPx": stored.scale.grain_px,
            "umPerPx": stored.scale.um_per_px,
            "ids": grains.ids[rows].tolist(),
            "boxes": grains.boxes[rows].round(1).tolist(),
            "planes": grains.planes[rows].tolist(),
        }

    def name(self, asked: Naming) -> dict[str, Any]:
        return self._done(self.session.name(asked.ids, asked.label, asked.role, asked.audit))

    def confirm(self, asked: Confirming) -> dict[str, Any]:
        return self._done(self.session.confirm(asked.ids, asked.labels))

    def add(self, asked: Adding) -> dict[str, Any]:
        self.stored_frame(asked.frame)
        key, number = self.session.add(asked.frame, asked.box, asked.plane, asked.label)
        return self._done(key) | {"id": number}

    def move(self, asked: Moving) -> dict[str, Any]:
        return self._done(self.session.move(asked.id, asked.box))

    def undo(self, asked: Undoing) -> dict[str, Any]:
        return self._done(self.session.undo(asked.key))

    def _done(self, key: str) -> dict[str, Any]:
        return {"key": key, "state": self.state(Since())}

    def stored_frame(self, number: int) -> StoredFrame:
        if number >= len(frames := self.session.stored.frames):
            raise UserError("This count has no such image. Load the page again.")
        return frames[number][1]


def _by_id(ids: np.ndarray, column: np.ndarray) -> str:
    """JSON of a hundred thousand numbers would take longer than learning does."""
    placed = np.zeros(ids.max(initial=0) + 1, column.dtype)
    placed[ids] = column
    return b64encode(placed.tobytes()).decode()


def _json(content: object, status: int = 200) -> Response:
    return Response(json.dumps(content, separators=(",", ":")), status, media_type="application/json")


def _calling(
    session: Session, method: Callable[[Any], dict[str, Any]]
) -> Callable[[Request], Awaitable[Response]]:
    [model] = (kind for name, kind in method.__annotations__.items() if name != "return")

    def call(body: bytes) -> Response:
        asked = model.model_validate_json(body)
        with session.lock:
            session.refresh()
            return _json(method(asked))

    async def endpoint(request: Request) -> Response:
        return await run_in_threadpool(call, await request.body())

    return endpoint


def make_app(session: Session, tiles: Tiles, token: str) -> ASGIApp:
    api = Api(session)

    def page(request: Request) -> Response:
        if not (
            file := {each.name: each for each in PAGE.iterdir()}.get(
                request.path_params.get("name", "index.html")
            )
        ):
            return PlainTextResponse("Not found.", 404)
        return Response(file.read_bytes(), media_type=MEDIA_TYPES[file.suffix])

    def grain(request: Request) -> Response:
        grains = session.grains
        [picture] = session.pictures.of(grains, session.rows_of([request.path_params["id"]]))
        return (
            Response(picture, headers=KEPT, media_type="image/jpeg") if picture else Response(status_code=404)
        )

    def tile(request: Request) -> Response:
        number, plane, level, column, row = request.path_params.values()
        if level > 20 or max(column, row) > 2**20:
            return Response(status_code=404)
        content = tiles.tile(api.stored_frame(number), plane, level, column, row)
        return Response(content, headers=KEPT, media_type="image/jpeg")

    def tally(_: Request) -> Response:
        session.write_tables()
        return _json({})

    def report(_: Request) -> Response:
        if (file := session.root / "report.html").is_symlink():
            return Response(status_code=404)
        return Response(file.read_bytes(), headers=SANDBOXED, media_type="text/html")

    def refused(_: Request, error: Exception) -> Response:
        if isinstance(error, OSError):
            return _json({"error": f"{error.filename or session.root}: {error.strerror or error}."}, 500)
        return _json(
            {"error": error.errors()[0]["msg"] if isinstance(error, ValidationError) else str(error)}, 400
        )

    calls = "state", "gallery", "questions", "audit", "frame", "name", "confirm", "add", "move", "undo"
    routes = [
        *(Route(f"/api/{name}", _calling(session, getattr(api, name)), methods=["POST"]) for name in calls),
        Route("/api/tally", tally, methods=["POST"]),
        Route("/grains/{id:int}", grain),
        Route("/tiles/{frame:int}/{plane:int}/{level:int}/{column:int}/{row:int}", tile),
        Route("/report.html", report),
        Route("/", page),
        Route("/{name}", page),
    ]
    handlers: dict[Any, Any] = dict.fromkeys((UserError, ValidationError, OSError), refused)
    return _guarded(Starlette(routes=[Mount(f"/{token}", routes=routes)], exception_handlers=handlers), token)


def _guarded(app: ASGIApp, token: str) -> ASGIApp:
    """The token is in the path, since a cookie would go to every other server on this machine too."""

    def refusal(scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        host, given = headers.get("host", ""), scope["path"][1:].partition("/")[0]
        # Any port will do, for a tunnel. A stranger's page can point its own name here, but not these.
        if host.partition(":")[0] not in HOSTS or headers.get("origin", f"http://{host}") != f"http://{host}":
            return PlainTextResponse("Only this machine's own page is answered.", 403)
        if not secrets.compare_digest(given.encode(errors="replace"), token.encode()):
            return PlainTextResponse("Open the whole address that `pollensynth review` printed.", 403)
        if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > LARGEST_REQUEST:
            return PlainTextResponse("The request is too large.", 413)
        return None

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            for name, value in HEADERS.items() if message["type"] == "http.response.start" else ():
                MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        await (refusal(scope) or app)(scope, receive, with_headers)

    return guarded


@contextmanager
def open_review(root: Path, port: int = 0) -> Iterator[tuple[str, Callable[[], None], uvicorn.Server]]:
    """The page's address, what serves it until it is stopped, and the server."""
    open_count(root)
    with ExitStack() as stack:
        stack.enter_context(under_review(root))
        try:
            listener = stack.enter_context(socket.create_server((ADDRESS, port)))
        except OSError as error:
            raise UserError(f"Port {port} cannot be used ({error.strerror}). Leave --port out.") from None
        session, token = stack.enter_context(closing(Session(root))), secrets.token_urlsafe(18)
        app = make_app(session, stack.enter_context(closing(Tiles(root))), token)
        settings = uvicorn.Config(
            app, lifespan="off", ws="none", log_level="warning", timeout_graceful_shutdown=5
        )
        server = uvicorn.Server(settings)
        session.start()
        yield f"http://{ADDRESS}:{listener.getsockname()[1]}/{token}/", lambda: server.run([listener]), server
        if not session.is_tallied:
            say("Writing the tables.")
            session.write_tables()
            say(f"The tables and {root / 'report.html'} are up to date.")


def review(root: Path, port: int = 0, open_browser: bool = True, images: Path | None = None) -> None:
    """Serve a count's page until Ctrl-C, and then write its tables again if anything was answered."""
    if images:
        relink(root, images)
    with open_review(root, port) as (address, serve, _), suppress(KeyboardInterrupt):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        print(address, flush=True)
        say("Every answer is saved at once. Stop with Ctrl-C, which also writes the tables.")
        if open_browser:
            Thread(target=webbrowser.open, args=[address], daemon=True).start()  # a text browser would block
        serve()
