"""The credentials that browsers use in place of the server's token."""

import hmac
import secrets
import threading
import time
from datetime import datetime, timedelta

from sqlalchemy import delete
from sqlalchemy.orm import Session

from billhook.store.store import Store
from billhook.store.tables import BrowserSession, get_current_time
from billhook.web.security import is_valid_token

SESSION_LIFETIME = timedelta(days=30)
DOWNLOAD_TICKET_SECONDS = 60


class Credentials:
    """Issues and verifies launch tickets, session tokens and download tickets."""

    def __init__(self, token: str, store: Store) -> None:
        self.token = token
        self._store = store
        self._launch_ticket: str | None = None
        self._launch_lock = threading.Lock()
        self._download_key = secrets.token_bytes()

    def create_launch_ticket(self) -> str:
        """Return a single-use token for a browser's command line, which all accounts can read."""
        self._launch_ticket = secrets.token_urlsafe(32)
        return self._launch_ticket

    def create_session(self, presented: str) -> tuple[str, datetime] | None:
        """Exchange the token or the launch ticket for a session token and its expiry time."""
        with self._launch_lock:
            if self._launch_ticket and is_valid_token(presented, self._launch_ticket):
                self._launch_ticket = None
            elif not is_valid_token(presented, self.token):
                return None
        session_token, now = secrets.token_urlsafe(32), get_current_time()
        token_hash, expires_at = self._hash_token(session_token), now + SESSION_LIFETIME

        def add_session(session: Session) -> None:
            session.execute(delete(BrowserSession).where(BrowserSession.expires_at < now))
            session.add(BrowserSession(token_hash=token_hash, expires_at=expires_at))

        self._store.write_with_reserve(add_session)  # Freeing a full disk starts with signing in.
        return session_token, expires_at

    def is_valid_session(self, session_token: str) -> bool:
        """Return whether `session_token` was issued, and has neither expired nor been revoked."""
        with self._store.read() as session:
            row = session.get(BrowserSession, self._hash_token(session_token))
            return row is not None and row.expires_at > get_current_time()

    def revoke_sessions(self, session_token: str | None = None) -> None:
        """Revoke one session or, without `session_token`, all."""
        statement = delete(BrowserSession)
        if session_token is not None:
            statement = statement.filter_by(token_hash=self._hash_token(session_token))
        self._store.write_with_reserve(lambda session: session.execute(statement))

    def create_download_ticket(self, target: str) -> str:
        """Return a ticket that authorizes GET requests for `target`, a path with its query."""
        return self._sign_download(target, str(int(time.time()) + DOWNLOAD_TICKET_SECONDS))

    def is_valid_download_ticket(self, ticket: str, target: str) -> bool:
        """Return whether `ticket` was issued for `target` and has not expired."""
        expiry = ticket.partition(".")[0]
        expected = self._sign_download(target, expiry)
        return is_valid_token(ticket, expected) and time.time() < int(expiry)

    def _sign_download(self, target: str, expiry: str) -> str:
        message = f"{expiry} {target}".encode(errors="replace")
        return f"{expiry}.{hmac.digest(self._download_key, message, 'sha256').hex()}"

    def _hash_token(self, session_token: str) -> str:
        # Keyed with the server's token, so that changing that token revokes every session.
        return hmac.digest(
            self.token.encode(), session_token.encode(errors="replace"), "sha256"
        ).hex()
