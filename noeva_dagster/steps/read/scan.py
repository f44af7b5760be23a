"""What a `read` step would do with each file of its source, and why. Runs, triggers and `noeva files` all ask here."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from noeva_dagster.locations.mailbox import IgnoredMail, Mailbox
from noeva_dagster.locations.source import ListedFile, Source
from noeva_dagster.model.options import seconds

TEMPORARY = re.compile(r"(?i)(?:^|/)(?:\.(?!/)|~\$)|\.(?:part|filepart|tmp|crdownload)(?:/|$)")


@dataclass
class SourceScan:
    temporary: list[ListedFile] = field(default_factory=list)
    unmatched: list[ListedFile] = field(default_factory=list)
    young: list[tuple[ListedFile, float]] = field(default_factory=list)  # with when each is old enough
    ready: list[ListedFile] = field(default_factory=list)  # in name order; from a mailbox, in the order of receipt
    ignored_mails: list[IgnoredMail] = field(default_factory=list)

    @classmethod
    def of(
        cls, source: Source, matched: Callable[[ListedFile], object], recursive: bool, age: str | None
    ) -> "SourceScan":
        scan = cls()
        files = source.listing(recursive)
        if isinstance(source, Mailbox):
            scan.ignored_mails = source.ignored
        else:
            files = sorted(files, key=lambda file: file.name)
        min_age = seconds(age or "0s")
        now = time.time()
        for file in files:
            quiet_since = file.quiet_since or file.modified
            if source.is_folder and TEMPORARY.search(file.name):
                scan.temporary.append(file)
            elif matched(file) is None:
                scan.unmatched.append(file)
            elif min_age and quiet_since and quiet_since + min_age > now:
                scan.young.append((file, quiet_since + min_age))
            else:
                scan.ready.append(file)
        return scan
