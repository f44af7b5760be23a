"""What outlasts one `noeva serve`: the token that it made, and the address that it had."""

import os
import secrets

from noeva_dagster.model.errors import NoevaError
from noeva_dagster.state.home import Home
from noeva_dagster.state.staging import staged

TOKEN_VARIABLE = "NOEVA_CONSOLE_TOKEN"


def console_token(home: Home) -> str:
    chosen = os.environ.get(TOKEN_VARIABLE)
    if chosen is not None:
        if not chosen.strip():
            raise NoevaError(f"{TOKEN_VARIABLE} is empty; give it a long random text, or unset it")
        return chosen.strip()
    path = home.path / "console-token"
    if not path.exists():
        with staged(path) as file:
            file.write_text(secrets.token_urlsafe(32), encoding="utf-8")
    return path.read_text(encoding="utf-8").strip()


def keep_address(home: Home, address: str) -> None:
    (home.path / "console-address").write_text(address, encoding="utf-8")


def last_address(home: Home) -> str | None:
    path = home.path / "console-address"
    return path.read_text(encoding="utf-8") if path.exists() else None
