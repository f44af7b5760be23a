"""One record through a program: its files in, the launch, and what came of it."""

import errno
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

import polars as pl

from noeva_dagster.engine.context import StepContext
from noeva_dagster.engine.step import pauses
from noeva_dagster.launcher.encryption import NotDecrypted, key_to_decrypt, key_to_encrypt, plain_pieces, sink_into
from noeva_dagster.launcher.folders import make_folders, open_up, regular_files, remove_folder
from noeva_dagster.launcher.program import Finished, Program, StartFailed
from noeva_dagster.model.branches import with_keys
from noeva_dagster.model.documents import read_json
from noeva_dagster.model.errors import StepError, cut, describe, printable
from noeva_dagster.model.placeholders import escape_file_name, fill
from noeva_dagster.model.records import BLOB, BRANCH, FILES_STREAM, INTERNAL, OFFSET, Record, digest, unsafe_name
from noeva_dagster.model.refusals import one_fault
from noeva_dagster.security.masks import Sink
from noeva_dagster.security.user_code import resolve
from noeva_dagster.state.blobs import Pack, Stored
from noeva_dagster.state.staging import NEW_FILE, write_and_close
from noeva_dagster.steps.process.options import Input, ProcessOptions
from noeva_dagster.steps.process.reuse import Processed, launch_of, recall

TOO_FEW_FILES = "too_few_files"
PRODUCED = "produced"
_NOT_RETRIED = ("bad_input_name", "invalid_record", "unreadable_file", "cancelled")
_NAME_ERRORS = (errno.ENAMETOOLONG, errno.EEXIST, errno.EISDIR, errno.ENOTDIR, errno.EILSEQ)


@dataclass(frozen=True)
class Produced:
    """What a `merge=` function is told of the program's work."""

    summary: Any
    files: Mapping[str, bytes]


class _Refused(Exception):
    def __init__(
        self,
        code: str,
        cause: str,
        found: str | None = None,
        ended: Finished | None = None,
        errors: Mapping[str, str] | None = None,
    ) -> None:
        details = {name: getattr(ended, name, None) for name in ("exit_code", "signal", "stderr")}
        self.fault = one_fault(code, cause, found and cut(found), errors=errors, details=details)
        self.fault["message"] = f"{cause}: {cut(found)}" if found else cause


@dataclass
class Launches:
    """What the launches of one step share. `process` is called from several threads."""

    step: ProcessOptions
    records: pl.DataFrame
    executable: str
    environment: Mapping[str, str]
    parent: Path
    pack: Pack
    context: StepContext
    cancelled: threading.Event

    def __post_init__(self) -> None:
        folder = self.context.run.paths.code
        self._rows = self.records.to_dicts()
        self._numbers = count()
        self._input = self.step.input_template(self.records)
        self._merge = resolve(self.step.merge, folder, "merge")
        # `merge` is applied anew to what is recalled, and `shards` changes no result.
        launching = self.step.model_copy(update={"merge": None, "shards": 1})
        values = {name: self.context.run.values.get(name) for name in sorted(launching.placeholders())}
        self._plan = digest(repr([launching.plan(folder), self.step.env, self.context.run.tasks.env, values]))
        self._done = recall(self.context.run.folder, self.context.run.rerun.earlier, self.step.name, self.context.key)
        self._min_files = self.step.min_files
        if self._min_files is None:
            # A record that leaves no file for the next step would vanish.
            files_are_taken = self.step.name + FILES_STREAM in self.context.position.neighbours.readers
            self._min_files = 1 if files_are_taken else 0
        secrets = self.context.run.secrets
        stdin = self.step.stdin
        stdout = self.step.printed_file
        self._masks = secrets.masks
        self._identity = None if isinstance(stdin, bool) else key_to_decrypt(secrets, stdin.key)
        self._recipient = key_to_encrypt(secrets, stdout.key) if stdout and stdout.key else None
        self._faults_of = self.step.summary.document_check(folder) if self.step.summary else None

    def process(self, position: int) -> Processed:
        waits = pauses(self.step.retry)
        record = self._rows[position]
        launch = self._launch_of(record)
        while True:
            try:
                if launch in self._done:
                    return self._again(record, self._done[launch])
                return self._attempt(record, launch)
            except _Refused as refused:
                pause = next(waits, None)
                if pause is None or refused.fault["code"] in _NOT_RETRIED or self.cancelled.wait(pause):
                    return Processed(fault=refused.fault, launch=launch)

    def _require_enough_files(self, made: int, ended: Finished | None = None) -> None:
        if self._min_files and made < self._min_files:
            cause = f"the program left fewer files in {self.step.output_dir}/ than `min_files` asks for"
            raise _Refused(TOO_FEW_FILES, cause, f"{made} of {self._min_files}", ended)

    def _launch_of(self, record: Record) -> str:
        """Each branch has a launch of its own, unless a run without branches has processed the record already."""
        unbranched = {name: value for name, value in record.items() if name != BRANCH}
        launch = launch_of(self._plan, unbranched)
        if record.get(BRANCH) is None or launch in self._done:
            return launch
        branch = with_keys(record[BRANCH], self.context.run.keys)
        return launch_of(self._plan, unbranched | {BRANCH: branch})

    def _again(self, record: Record, done: Processed) -> Processed:
        """Gives an earlier launch's result, once its files are known to be intact."""
        if not done.fault:
            self._require_enough_files(len(done.files))  # no step may have taken the files then
        stored = {
            name: {"name": name, "size": file.size, "sha256": file.sha256, BLOB: file.blob, OFFSET: file.offset}
            for name, file in done.files
        }
        blobs = self.context.run.home.blobs
        if not self._merge or done.fault:
            for file in stored.values():
                blobs.check(file)
            return done
        files = {name: b"".join(blobs.checked_chunks(file)) for name, file in stored.items()}
        summary = read_json(done.summary) if done.summary else None
        return replace(done, fields=self._merged(record, Produced(summary, files)))

    def _attempt(self, record: Record, launch: str) -> Processed:
        step = self.step
        values = {**self.context.run.values, **record}
        folder = f"{self.parent}/{next(self._numbers)}"
        output = f"{folder}/{step.output_dir}"
        printed = f"{folder}.stdout"
        os.mkdir(folder)
        try:
            make_folders(folder, step.output_dir)
            arguments = [fill(argument, values) for argument in step.record_args]
            arguments += self._lay_out(record, values, folder)
            ended = self._launch(record, arguments, folder, printed)
            summary, document = (None, None) if step.stdout else self._summary(ended)
            made = self._files_made(output, printed, values, ended)
            files = [(name, self._store(path, output)) for name, path in made]
            if not self._merge:
                return Processed(summary, files, launch=launch)
            produced = Produced(document, {name: Path(path).read_bytes() for name, path in made})
            return Processed(summary, files, self._merged(record, produced), launch=launch)
        finally:
            if step.printed_file:
                Path(printed).unlink(missing_ok=True)
            if reason := remove_folder(folder):
                self.context.warn(f"could not remove the folder {folder}: {reason}")

    def _files_made(self, output: str, printed: str, values: Record, ended: Finished) -> list[tuple[str, str]]:
        """Returns the final name and the path of each file that the program made."""
        made = [(name, f"{output}/{name}") for name in regular_files(output)]
        if self.step.printed_file:
            made.append((fill(self.step.printed_file.file, values, escape_file_name), printed))
        self._require_enough_files(len(made), ended)
        return [(self._renamed(name, values, ended), path) for name, path in sorted(made)]

    def _lay_out(self, record: Record, values: Record, folder: str) -> list[str]:
        """Puts the input files in place, and gives any further arguments."""
        self._link_bundle(folder)
        if self._input:
            _put(folder, fill(self._input, values), self._content(record))
        if not callable(self.step.input):
            return []
        wanted = _as_input(_called(self.step.input, "input", self._shown(record)))
        for name, content in wanted.files.items():
            _put(folder, name, [_as_bytes(content)])
        return [str(argument) for argument in wanted.args]

    def _link_bundle(self, folder: str) -> None:
        """Links the bundle into the folder, so that `args` find it where `executable` does."""
        if not self.step.bundle:
            return
        name = self.step.bundle.to.removeprefix("./")
        if not unsafe_name(name):
            os.makedirs(os.path.dirname(f"{folder}/{name}"), exist_ok=True)
            os.symlink(self.context.path(name), f"{folder}/{name}")

    def _launch(self, record: Record, arguments: Sequence[str], folder: str, printed: str) -> Finished:
        step = self.step
        try:
            with ExitStack() as stack:
                program = Program(
                    [self.executable, *step.args, *arguments],
                    self.environment,
                    step.limit_ms,
                    folder,
                    step.kill_after_ms,
                    self._stdin(record, stack),
                    self._stdout(printed, stack),
                    masks=self._masks,
                )
                ended = self.context.run.tasks.launcher.launch(program, self.cancelled)
        except StartFailed as error:
            raise _Refused("start_failed", str(error)) from None
        except NotDecrypted as error:
            raise _Refused("unreadable_file", str(error)) from None
        if not ended.ok:
            code, cause = ended.failure(step.limit_ms)
            raise _Refused(code, f"the program {cause}", ended.stderr_tail, ended)
        return ended

    def _stdin(self, record: Record, stack: ExitStack) -> Iterable[bytes] | None:
        if self._identity:
            encrypted = stack.enter_context(self.context.run.home.blobs.open(record))
            return stack.enter_context(plain_pieces(encrypted, self._identity))
        return self._content(record) if self.step.stdin else None

    def _stdout(self, printed: str, stack: ExitStack) -> Sink | None:
        """Gives None where the launcher should collect it, as the summary."""
        if self.step.printed_file:
            file = stack.enter_context(open(printed, "wb"))  # noqa: SIM115
            return stack.enter_context(sink_into(file, self._recipient))
        if self.step.stdout == "ignore":
            return lambda _: None
        return None

    def _summary(self, ended: Finished) -> tuple[str, Any]:
        try:
            text = self._masks.text(ended.stdout.decode("utf-8-sig").strip())
            document = read_json(text)
        except ValueError as error:
            if isinstance(error, UnicodeError):
                reason = "it is not UTF-8"
            elif text:
                reason = str(error)
            else:
                reason = "it is empty"
            cause = "stdout is not one JSON document, and the step does not say `stdout: ignore`"
            raise _Refused("invalid_json", cause, reason, ended) from None
        faults = self._faults_of(text, document) if self._faults_of else None
        if faults:
            cause = ". ".join(f"{name}: {message}" for name, message in faults.items())
            raise _Refused("invalid_summary", f"the summary breaks its contract. {cause}", None, ended, faults)
        return text, document

    def _renamed(self, produced: str, values: Record, ended: Finished) -> str:
        name = fill(self.step.output_name, values, escape_file_name, verbatim={PRODUCED: produced})
        if unsafe_name(name):
            raise _Refused("bad_output_name", "a produced file has a name that is not safe", ascii(name), ended)
        return name

    def _store(self, path: str, output: str) -> Stored:
        try:
            return self.pack.add_file(path)
        except PermissionError:
            open_up(output)
            return self.pack.add_file(path)

    def _merged(self, record: Record, produced: Produced) -> Record:
        fields = _called(self._merge, "merge", self._shown(record), produced)
        if not isinstance(fields, Mapping):
            raise StepError(f"`merge` must return the record as a dict, not {type(fields).__name__}")
        return dict(fields)

    def _content(self, file: Record) -> Iterator[bytes]:
        return self.context.run.home.blobs.chunks(file)

    def _shown(self, record: Record) -> "_Record":
        shown = _Record((name, value) for name, value in record.items() if name not in INTERNAL)
        if BLOB in record:
            shown.read_bytes = lambda: b"".join(self._content(record))
        return shown


class _Record(dict[str, Any]):
    """A record as a user's function gets it."""

    read_bytes: Callable[[], bytes]


def _called(function: Callable[..., Any], option: str, *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:
        raise _Refused("invalid_record", f"`{option}` raised an exception", describe(error)) from None


def _as_input(returned: Any) -> Input:
    if isinstance(returned, Mapping) and returned.keys() <= {"files", "args"}:
        returned = Input(**returned)
    if not isinstance(returned, Input) or isinstance(returned.args, str):
        raise StepError("`input` must return an `Input`, with a map of `files` and a list of `args`")
    return returned


def _as_bytes(content: bytes | str | Path) -> bytes:
    if isinstance(content, Path):
        return bytes(_called(content.read_bytes, "input"))
    return content.encode() if isinstance(content, str) else content


def _put(folder: str, name: str, chunks: Iterable[bytes]) -> None:
    if unsafe_name(name):
        raise _Refused("bad_input_name", "the input's name has `..`, `\\` or an empty segment", f"'{printable(name)}'")
    try:
        if subfolder := name.rpartition("/")[0]:
            make_folders(folder, subfolder)
        file = os.open(f"{folder}/{name}", NEW_FILE, 0o666)
    except OSError as error:
        if error.errno not in _NAME_ERRORS:
            raise
        raise _Refused("bad_input_name", f"the input cannot have this name ({error.strerror})", name) from None
    write_and_close(file, chunks)
