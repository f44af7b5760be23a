"""The two questions about a file, in words."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from noeva_dagster.model.errors import cut
from noeva_dagster.model.questions import Question
from noeva_dagster.state.file_versions import (
    COPY,
    KEEP,
    NEW_VERSION,
    SKIP,
    FileVersion,
    FileVersions,
    Succession,
    late_question,
)

CHOICES = {NEW_VERSION: (Succession.ADD.value, Succession.REPLACE.value), COPY: (KEEP, SKIP)}


def questions_about(
    version: FileVersion, predecessors: Sequence[FileVersion], versions: FileVersions
) -> Iterator[Question]:
    """Yields the questions that take someone's answer, answered or not, in the order in which they are asked."""
    if version.copy_of and version.copy_choice is None:
        yield _copy_question(version, versions[version.copy_of])
    if versions.copy_choice(version) == SKIP:
        return
    in_doubt = [earlier for earlier in predecessors if earlier.succession == Succession.LATER_WAITS]
    if in_doubt:
        yield _new_version_question(version, in_doubt)
    if version.succession == Succession.EARLIER_WAITS:
        yield _late_question(version)


def _copy_question(copy: FileVersion, original: FileVersion) -> Question:
    other = "an earlier file of that name" if original.name == copy.name else original.name
    return Question(
        code=COPY,
        about=copy.origin,
        cause="the file has the same bytes as another",
        finding=f"{copy.name} has the same bytes as {other}",
        choices={KEEP: "counts its rows too", SKIP: "leaves it out"},
    )


def _new_version_question(version: FileVersion, earlier: Sequence[FileVersion]) -> Question:
    others = cut(" and ".join(map(_described, earlier)), 300)
    return Question(
        code=NEW_VERSION,
        about=version.origin,
        cause="the file has the name of an earlier one, and other content",
        finding=f"{_described(version)} may be further data, or a corrected version of {others}",
        choices={
            Succession.ADD.value: "delivers all its rows beside the earlier ones",
            Succession.REPLACE.value: "takes the earlier rows out",
        },
    )


def _described(version: FileVersion) -> str:
    """Files of one name are told apart by their time and size."""
    saved = ""
    if version.modified is not None:
        saved = f"saved {datetime.fromtimestamp(version.modified, UTC):%Y-%m-%d %H:%M} UTC, "
    return f"{version.name} ({saved}{version.size or 0:,} bytes)"


def _late_question(earlier: FileVersion) -> Question:
    return Question(
        code=NEW_VERSION,
        about=late_question(earlier),
        cause="another file of its name came before this one was delivered",
        finding=f"this {earlier.name} was never delivered, and another file of that name has come since",
        choices={
            Succession.ADD.value: "delivers this one too",
            Succession.REPLACE.value: "lets the later one stand for it",
        },
    )
