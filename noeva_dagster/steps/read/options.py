"""What a `read` step is told, and which files that makes it want."""

from collections.abc import Callable, Collection, Mapping
from typing import Literal, Self

from pydantic import Field

from noeva_dagster.locations.mail_filters import MailFilters
from noeva_dagster.locations.registry import SourceOptions
from noeva_dagster.locations.source import ListedFile
from noeva_dagster.model.errors import OptionError
from noeva_dagster.model.options import Duration, Regex, Size, Text
from noeva_dagster.model.patterns import Pattern, SlowPattern
from noeva_dagster.model.records import FILE_SCHEMA, Record, unsafe_name
from noeva_dagster.steps.located import LocationStep
from noeva_dagster.steps.read.after import After
from noeva_dagster.steps.read.scan import TEMPORARY
from noeva_dagster.steps.read.taking import MAIL_FIELDS


class ReadOptions(MailFilters, SourceOptions, LocationStep):
    from_: Text | None = Field(None, validation_alias="from", serialization_alias="from")
    """A file, a folder, a [URL](guides/locations.md#locations), or `amazon:` and a report type. In Python, `from_`."""
    files: dict[str, str] | None = None
    """Instead of `from`, the files themselves: name, then text."""
    match: Regex | None = None
    """Searched in the relative path, or in an attachment's own name. Its named groups become fields of the file and of
    its rows."""
    recursive: bool = False
    """Looks in subfolders too. Links to folders are not followed."""
    min_age: Duration | None = None
    """Leaves a file that was modified more recently, and may still be growing."""
    only_new: bool | Literal["content"] = False
    """Leaves a file whose content is what this step last took under that name. `content` also leaves a copy of what it
    ever took under another name. A file counts as taken once its records have reached an enabled delivery and every
    step on their way has ended `ok`, in a run that did not fail. For a mailbox it is never false."""
    after: After | None = None
    """See below."""
    snapshot: bool | None = None
    """Says what [a file under an earlier one's name](concepts.md#when-a-file-comes-again) is, so that nobody is asked.
    True: it replaces the earlier one, within `max_shrink`, and takes over its corrections. False: it is more data."""
    max_size: Size = "2GB"
    """A larger file is refused without being read."""

    locations = frozenset({"from_"})

    def check(self) -> None:
        if (self.from_ is None) == (self.files is None):
            raise OptionError("give either `from` or `files`")
        self.check_location("from")
        self.check_filters(self.kind.is_mailbox)
        if self.after:
            self.after.check_against(self)
        for name in self.files or ():
            if unsafe_name(name):
                raise OptionError("a file's name is a relative path, with no `..`", "files", name)
        for group in self._pattern().names:
            if group in FILE_SCHEMA or (self.kind.is_mailbox and group in MAIL_FIELDS):
                raise OptionError(f"every file has a field `{group}`; give the group another name", "match")

    def filled(self, values: Mapping[str, object], later: Collection[str] = ()) -> Self:
        step = super().filled(values, later)
        if step.remembers_files and not (self.remembers_files or self.clears_source):
            # The guards on deliveries look at the steps as they are written.
            raise OptionError("a placeholder makes this a mailbox, so add `only_new: true`", "from")
        return step

    @property
    def remembers_files(self) -> bool:
        return self.only_new is not False or self.kind.is_mailbox

    @property
    def clears_source(self) -> bool:
        return isinstance(self.after, After) and self.after.taken is not None

    def wants(self, name: str) -> bool:
        """Says whether the step would look at a file of this name in its folder."""
        return not TEMPORARY.search(name) and self._pattern().search(name) is not None

    def _pattern(self) -> Pattern:
        return Pattern(self.match or "", "`match`")

    def matcher(self) -> Callable[[ListedFile], Record | SlowPattern | None]:
        """Returns a function that gives a file's named groups, None if it does not match, or why that is unknown."""
        if not self.match:
            return lambda _: {}
        pattern = self._pattern()

        def matched(file: ListedFile) -> Record | SlowPattern | None:
            nonlocal pattern
            name = file.attached.own_name if file.attached else file.name
            if name is None:
                return {}  # a mail that cannot be taken apart may hold anything
            try:
                found = pattern.search(name)
            except SlowPattern as problem:
                pattern = self._pattern()
                return problem
            return found.groupdict() if found else None

        return matched
