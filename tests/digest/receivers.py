"""A mail server and a web server on loopback that keep what they are sent."""

import asyncio
import json
import threading
from contextlib import contextmanager
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from aiosmtpd.smtp import SMTP


@contextmanager
def mail_server():
    """`connection` is an Airflow connection to it, and `received` its (recipients, message) so far."""
    received = []

    async def keep(server, session, envelope):
        received.append((envelope.rcpt_tos, message_from_bytes(envelope.content, policy=policy.default)))
        return "250 OK"

    loop, handler = asyncio.new_event_loop(), SimpleNamespace(handle_DATA=keep)
    server = loop.run_until_complete(loop.create_server(lambda: SMTP(handler, hostname="test"), "127.0.0.1", 0))
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    extra = {"disable_ssl": True, "disable_tls": True, "from_email": "offkilter@example.com"}
    connection = {"conn_type": "smtp", "host": "127.0.0.1", "port": server.sockets[0].getsockname()[1], "extra": extra}
    try:
        yield SimpleNamespace(connection=json.dumps(connection), received=received)
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        server.close()
        loop.close()


@contextmanager
def web_server():
    """`received` has each accepted (path, JSON body). Set `status` to make it refuse."""
    state = SimpleNamespace(received=[], status=200)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if state.status == 200:
                state.received.append((self.path, body))
            self.send_response(state.status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(b'{"ok": true}' if state.status == 200 else f"Cannot POST {self.path}".encode())

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        state.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield state
        finally:
            server.shutdown()
