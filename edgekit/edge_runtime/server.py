"""A bundle behind HTTP: a page built from its schema, POST /predict and GET /health."""

import hmac
import io
import ipaddress
import json
import socket
from collections.abc import Collection
from dataclasses import replace
from typing import IO, Any
from urllib.parse import urlsplit

import flask
import numpy as np
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException

from edgekit.edge_runtime import web_page
from edgekit.edge_runtime.model import Model
from edgekit.errors import EdgekitError, InputError
from edgekit.inputs.arrays import flatten

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class _Request(flask.Request):
    def _get_file_stream(self, *_: Any, **__: Any) -> IO[bytes]:
        return io.BytesIO()  # Werkzeug would spool a large upload to disk


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    return host == "localhost" or bool((address := _address(host)) and address.is_loopback)


def _host_allowed(header: str, bound: str, names: Collection[str]) -> bool:
    """A page elsewhere can point a name of its own at this server, but it cannot be served from our address."""
    try:
        host = urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return False
    if is_loopback(host) or host in (name.lower() for name in names):
        return True
    if is_loopback(bound):
        return False
    hostname = socket.gethostname().lower()
    return _address(host) is not None or host in (bound.lower(), hostname, f"{hostname}.local")


def _predict(model: Model, body: bytes) -> dict[str, Any]:
    try:
        x = json.loads(body)["inputs"]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError('the body should be JSON such as {"inputs": [...]}') from None
    if isinstance(x, list) and x and all(isinstance(row, dict) for row in x):
        x = np.concatenate([flatten(row, replace(model.schema, shapes=((model.schema.width,),)))[0] for row in x])
    outputs = model.answer(*flatten(x, model.schema))  # not model(x), which would open a path that a client names
    labels = model.classes[model.task.decide(outputs)].tolist() if model.task.classes else None
    return {
        "outputs": [y.tolist() for y in outputs] if isinstance(outputs, list) else np.asarray(outputs).tolist(),
        "labels": labels,
    }


def create_app(
    model: Model,
    name: str,
    max_bytes: int,
    host: str = "127.0.0.1",
    token: str | None = None,
    names: Collection[str] = (),
) -> flask.Flask:
    if not token and not is_loopback(host):
        raise EdgekitError(f"listening on {host} lets other machines in, so it needs --token (or EDGEKIT_TOKEN)")
    app = flask.Flask(__name__, static_folder=None)
    app.request_class = _Request
    request = flask.request
    app.config.update(MAX_CONTENT_LENGTH=max_bytes)

    @app.before_request
    def guard() -> ResponseReturnValue | None:
        if not _host_allowed(request.headers.get("Host", ""), host, names):
            return {"error": "this Host is not allowed; see --allow-host"}, 400
        given = request.authorization
        secret = (given.token or given.password or "") if given else ""
        if token and not hmac.compare_digest(secret.encode(), token.encode()):
            challenge = {"WWW-Authenticate": 'Basic realm="edgekit: the token is the password"'}
            return {"error": "send the token as 'Authorization: Bearer TOKEN'"}, 401, challenge
        return None

    @app.after_request
    def harden(response: flask.Response) -> flask.Response:
        response.headers.update(_HEADERS)
        return response

    @app.errorhandler(EdgekitError)
    @app.errorhandler(HTTPException)
    def explain(error: Exception) -> ResponseReturnValue:
        status = getattr(error, "code", 400)
        text = str(getattr(error, "description", error))
        if status == 413:
            text = f"a request may have at most {max_bytes:,} bytes"
        if request.endpoint in ("sample", "file"):
            return web_page.render(model, name, {} if status == 413 else request.form, error=text), status
        return {"error": text}, status

    @app.get("/health")
    def health() -> ResponseReturnValue:
        return {"status": "ok", "engine": model.engine}

    @app.post("/predict")
    def predict() -> ResponseReturnValue:
        return _predict(model, request.get_data())

    @app.get("/")
    def index() -> str:
        return web_page.render(model, name, {})

    @app.post("/sample")
    def sample() -> str:
        return web_page.render(model, name, request.form, web_page.answer_form(model, request.form))

    @app.post("/file")
    def file() -> str:
        upload = request.files.get("file")
        if upload is None or not upload.filename:
            raise InputError("choose a file")
        return web_page.render(model, name, {}, web_page.answer_file(model, upload.filename, upload.read()))

    return app


def listen(app: flask.Flask, host: str, port: int, threads: int) -> Any:
    """A Waitress server, already bound, that keeps requests and responses in memory."""
    import waitress

    room = 2 * app.config["MAX_CONTENT_LENGTH"]  # up to here the page explains; beyond it Waitress refuses
    limits = {"max_request_body_size": room, "inbuf_overflow": room + 1, "outbuf_overflow": 1 << 30}
    limits["send_bytes"] = 1 << 20  # or its main loop spins on the GIL while a worker sends, at a sixth of the rate
    try:
        return waitress.create_server(app, host=host, port=port, threads=threads, ident="edgekit", **limits)
    except (OSError, ValueError) as error:
        raise EdgekitError(f"cannot listen on {host} port {port}: {error}") from None
