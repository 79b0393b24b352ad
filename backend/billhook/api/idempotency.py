"""The Idempotency-Key header: a repeated POST creates nothing and gets the first response."""

import hashlib
import threading
from collections import OrderedDict
from dataclasses import dataclass, field

from flask import Flask, Response, g, request

HEADER = "Idempotency-Key"
MAX_REMEMBERED_REQUESTS = 256
_CREATED_STATUSES = (201, 202)


@dataclass
class _RememberedRequest:
    lock: threading.Lock = field(default_factory=threading.Lock)
    """Held while the first request runs, so that a concurrent repetition waits for its response."""
    response: tuple[bytes, int] | None = None


def install_idempotency_keys(app: Flask) -> None:
    """Add the request hooks. Call it after those that authenticate are installed."""
    remembered: OrderedDict[bytes, _RememberedRequest] = OrderedDict()
    remembered_lock = threading.Lock()

    @app.before_request
    def replay_response() -> Response | None:
        # Sessions are exempt: signing in is public, and its response is a credential.
        if request.method != "POST" or request.blueprint in ("sessions", None):
            return None
        if HEADER not in request.headers:
            return None
        key = _hash_request()
        with remembered_lock:
            entry = remembered.setdefault(key, _RememberedRequest())
            if len(remembered) > MAX_REMEMBERED_REQUESTS:
                remembered.popitem(last=False)
        entry.lock.acquire()
        g.remembered_request = entry
        if entry.response is None:
            return None
        return Response(*entry.response, mimetype="application/json")

    @app.after_request
    def remember_response(response: Response) -> Response:
        if "remembered_request" in g and response.status_code in _CREATED_STATUSES:
            g.remembered_request.response = response.get_data(), response.status_code
        return response

    @app.teardown_request
    def release_request(_error: BaseException | None) -> None:
        if entry := g.pop("remembered_request", None):
            entry.lock.release()


def _hash_request() -> bytes:
    """Hash the key, the path and the body. An upload's body is streamed, so it is left out."""
    digest = hashlib.sha256(repr((request.headers[HEADER], request.path)).encode())
    if request.mimetype != "multipart/form-data":
        digest.update(request.get_data())
    return digest.digest()
