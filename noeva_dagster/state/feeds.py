"""Feed links: a token that cannot be guessed, and the last good file behind it."""

import hmac
import secrets
import time

import sqlalchemy as sa

from noeva_dagster.state.home import Home
from noeva_dagster.state.tables import feeds


class Feed:
    def __init__(self, home: Home, pipeline: str, step: str) -> None:
        self._home = home
        self._key = {"pipeline": pipeline, "step": step}

    def current(self) -> sa.RowMapping:
        """Returns the feed's row, and makes it if there is none.

        A link exists, and can be handed out, before anything is published.
        """
        operations = self._home.operations
        with self._home.lock(".feeds"):
            if not operations.find(feeds, **self._key):
                operations.put(feeds, self._key | {"token": secrets.token_urlsafe(32)})
        return operations.find(feeds, **self._key)[0]

    def publish(self, name: str, sha256: str) -> None:
        self._home.blobs.flush([sha256])
        self._update(name=name, sha256=sha256, published_at=time.time())

    def rotate(self) -> None:
        self._update(token=secrets.token_urlsafe(32))

    def _update(self, **values: object) -> None:
        self.current()
        with self._home.operations.connected() as connection:
            connection.execute(feeds.update().filter_by(**self._key).values(**values))


def feed_with_token(home: Home, token: str) -> sa.RowMapping | None:
    """Finds the feed. Tokens are compared in constant time, which a query would not do."""
    found = [row for row in home.operations.find(feeds) if hmac.compare_digest(row["token"].encode(), token.encode())]
    return found[0] if found else None
