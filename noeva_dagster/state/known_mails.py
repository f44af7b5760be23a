"""What is known of each mail of a mailbox. A mail never changes while its UID and the UIDVALIDITY stay the same."""

from collections.abc import Collection, Mapping
from typing import Any

import sqlalchemy as sa

from noeva_dagster.state.operations import Operations
from noeva_dagster.state.tables import known_mails


class KnownMails:
    def __init__(self, operations: Operations, pipeline: str, step: str, mailbox: str, uid_validity: int) -> None:
        self._operations = operations
        self._validity = uid_validity
        self._key = {"pipeline": pipeline, "step": step, "mailbox": mailbox}

    def among(self, uids: Collection[int]) -> dict[int, Any]:
        """Gives the facts of these mails by UID. `uids` are all that the mailbox has, so the others are forgotten."""
        query = sa.select(*known_mails.c["uid", "uid_validity", "facts"]).filter_by(**self._key)
        with self._operations.connected() as connection:
            rows = connection.execute(query).all()
        known = {uid: facts for uid, validity, facts in rows if validity == self._validity and uid in uids}
        self.forget([row.uid for row in rows if row.uid not in known])
        return known

    def put(self, facts: Mapping[int, Any]) -> None:
        if facts:
            common = self._key | {"uid_validity": self._validity}
            self._operations.put(known_mails, *(common | {"uid": uid, "facts": facts[uid]} for uid in facts))

    def forget(self, uids: Collection[int]) -> None:
        if uids:
            change = known_mails.delete().filter_by(**self._key).where(known_mails.c.uid == sa.bindparam("its_uid"))
            with self._operations.connected() as connection:
                connection.execute(change, [{"its_uid": uid} for uid in uids])
