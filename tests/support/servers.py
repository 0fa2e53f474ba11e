"""A loopback HTTP server, and helpers for ports and polling."""

import socket
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

POLL_INTERVAL_SECONDS = 0.25


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(condition, timeout_seconds=120):
    """Poll `condition` until it returns a truthy value, and return that value. Fail after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"The condition timed out after {timeout_seconds} s."
        time.sleep(POLL_INTERVAL_SECONDS)
    return value


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def serve_http(handle_request):
    """Serve GET and POST requests on a free loopback port, and yield the base URL.

    Args:
        handle_request: A function from the request handler to `(status, body, content_length, *headers)`, where each
            header is a `(name, value)` pair. A `content_length` above `len(body)` simulates an interrupted connection.
    """

    class RequestHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body, content_length, *headers = handle_request(self)
            self.send_response(status)
            self.send_header("Content-Length", str(content_length))
            for name, value in headers:
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

        def log_message(self, *arguments):
            """Suppress the access log, which goes to stderr by default."""

    with ThreadingHTTPServer(("127.0.0.1", 0), RequestHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
