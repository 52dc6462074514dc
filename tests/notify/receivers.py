"""A mail server and a web server on loopback that keep what they are sent."""

import asyncio
import json
import ssl
import threading
from contextlib import contextmanager
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from aiosmtpd.smtp import SMTP, AuthResult


@contextmanager
def mail_server(security=None, authority=None):
    """`connection` is an Airflow connection to it, and `received` its (recipients, message) so far.

    With `security`, starttls or tls, it has a certificate from `authority`, and takes mail only after a login.
    """
    received, tls, login = [], ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), ("robot", "s3cret pass")
    options = {"hostname": "test"}
    if security:
        authority.issue_cert("127.0.0.1").configure_cert(tls)
        options["authenticator"] = lambda *given: AuthResult(
            success=tuple(each.decode() for each in given[-1]) == login, handled=False
        )
        options |= {"auth_require_tls": False} if security == "tls" else {"tls_context": tls, "require_starttls": True}

    async def keep(server, session, envelope):
        if security and not session.authenticated:
            return "530 Authentication required"
        received.append((envelope.rcpt_tos, message_from_bytes(envelope.content, policy=policy.default)))
        return "250 OK"

    loop, handler = asyncio.new_event_loop(), SimpleNamespace(handle_DATA=keep)
    listening = loop.create_server(
        lambda: SMTP(handler, **options), "127.0.0.1", 0, ssl=tls if security == "tls" else None
    )
    server = loop.run_until_complete(listening)
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    extra = {
        "disable_ssl": security != "tls",
        "disable_tls": security != "starttls",
        "from_email": "offkilter@example.com",
    }
    connection = {"conn_type": "smtp", "host": "127.0.0.1", "port": server.sockets[0].getsockname()[1], "extra": extra}
    connection |= {"login": login[0], "password": login[1]} if security else {}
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
