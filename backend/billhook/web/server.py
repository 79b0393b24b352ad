"""Run a WSGI app on cheroot, which streams request bodies."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable
from typing import Any
from wsgiref.types import WSGIApplication

from cheroot import wsgi

from billhook.errors import UserError

THREAD_COUNT = 64
_DRAIN_TIMEOUT_SECONDS = 2.0


class _Gateway(wsgi.Gateway_10):
    """Prevents cheroot from reading the whole body of a rejected request into memory."""

    req: Any

    def start_response(self, status: str, headers: Any, exc_info: Any = None) -> Any:
        if getattr(self.req.rfile, "remaining", 0) or self.req.chunked_read:
            self.req.close_connection = True
        return super().start_response(status, headers, exc_info)

    def respond(self) -> None:
        super().respond()
        # Closing on unread data resets the connection, and the client would lose the response.
        deadline = time.monotonic() + _DRAIN_TIMEOUT_SECONDS
        with contextlib.suppress(OSError):
            while getattr(self.req.rfile, "remaining", 0) and time.monotonic() < deadline:
                if not self.req.rfile.read(1 << 16):
                    break


class HttpServer:
    """Binds on construction, so that `url` is known before `run`. Port 0 picks a free port."""

    def __init__(self, app: WSGIApplication, host: str, port: int) -> None:
        self._server = wsgi.Server(
            (host, port),
            app,
            numthreads=THREAD_COUNT,
            server_name="billhook",
            request_queue_size=256,
            timeout=60,
            shutdown_timeout=1,
        )
        self._server.gateway = _Gateway
        self._server.keep_alive_conn_limit = 256
        self._server.max_request_header_size = 1 << 16
        try:
            self._server.prepare()
        except OSError as error:
            raise UserError(
                f"Cannot listen on {host}:{port}. Choose another --port or --host. ({error})"
            ) from error
        name = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        name = f"[{name}]" if ":" in name else name
        self.url = f"http://{name}:{self._server.bind_addr[1]}"

    def run(self, on_stop: Callable[[], None] = lambda: None) -> None:
        """Serve until Ctrl-C or SIGTERM. Call it on the main thread."""
        # The handlers only record the signal. An exception can be swallowed by cheroot's loop, and
        # a second one would abort the shutdown and leave its threads running.
        received: list[int] = []
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, lambda signal_number, _: received.append(signal_number))
        loop = threading.Thread(target=self._server.serve, daemon=True)
        try:
            loop.start()
            while loop.is_alive() and not received:
                time.sleep(0.1)
        finally:
            on_stop()
            self._server.stop()
