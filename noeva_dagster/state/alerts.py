"""What a service has last told someone of, so that it says each thing once."""

import re

from noeva_dagster.model.records import digest
from noeva_dagster.state.home import Home
from noeva_dagster.state.staging import staged

_VARYING = re.compile(r"\b[0-9a-f]{8}[0-9a-f-]*\b|noeva-\w+|[0-9][0-9:.,T-]{3,}")  # ids, folders, times, ports


class Alert:
    """Remembers what was last said about one subject, such as a pipeline's runs or its trigger's checks."""

    def __init__(self, home: Home, pipeline: str, subject: str) -> None:
        self._path = home.path / "alerts" / pipeline / subject

    @property
    def is_open(self) -> bool:
        return self._path.exists()

    def was_sent(self, cause: str) -> bool:
        return self.is_open and self._path.read_text(encoding="utf-8") == _fingerprint(cause)

    def open(self, cause: str) -> None:
        with staged(self._path) as file:
            file.write_text(_fingerprint(cause), encoding="utf-8")

    def close(self) -> None:
        self._path.unlink(missing_ok=True)


def _fingerprint(cause: str) -> str:
    return digest(_VARYING.sub("", cause))
