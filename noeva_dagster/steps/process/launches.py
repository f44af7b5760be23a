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
        secrets, stdin, stdout = self.context.run.secrets, self.step.stdin, self.step.printed_file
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
        self._masks = secrets.masks
        self._identity = None if isinstance(stdin, bool) else key_to_decrypt(secrets, stdin.key)
        self._recipient = key_to_encrypt(secrets, stdout.key) if stdout and stdout.key else None
        self._faults_of = self.step.summary.document_check(folder) if self.step.summary else None

    def process(self, position: int) -> Processed:
        waits, record = pauses(self.step.retry), self._rows[position]
        launch = self._launch_of(record)
        while True:
            try:
                return (
                    self._again(record, self._done[launch]) if launch in self._done else self._attempt(record, launch)
                )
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
        if not done.fault:
            self._require_enough_files(len(done.files))  # no step may have taken the files then
        kept = {
            name: {"name": name, "size": file.size, "sha256": file.sha256, BLOB: file.blob, OFFSET: file.offset}
            for name, file in done.files
        }
        blobs = self.context.run.home.blobs
        if not self._merge or done.fault:
            for file in kept.values():
                blobs.check(file)
            return done
        files = {name: b"".join(blobs.checked_chunks(file)) for name, file in kept.items()}
        return replace(done, fields=self._merged(record, Produced(done.summary and read_json(done.summary), files)))

    def _attempt(self, record: Record, launch: str) -> Processed:
        step, values = self.step, {**self.context.run.values, **record}
        folder = f"{self.parent}/{next(self._numbers)}"
        output, printed = f"{folder}/{step.output_dir}", f"{folder}.stdout"
        os.mkdir(folder)
        try:
            make_folders(folder, step.output_dir)
            arguments = [fill(argument, values) for argument in step.record_args]
            arguments += self._lay_out(record, values, folder)
            ended = self._launch(record, arguments, folder, printed)
            summary, document = (None, None) if step.stdout else self._summary(ended)
            made = [(name, f"{output}/{name}") for name in regular_files(output)]
            if step.printed_file:
                made.append((fill(step.printed_file.file, values, escape_file_name), printed))
            self._require_enough_files(len(made), ended)
            named = [(self._renamed(name, values, ended), path) for name, path in sorted(made)]
            files = [(name, self._kept(path, output)) for name, path in named]
            if not self._merge:
                return Processed(summary, files, launch=launch)
            produced = Produced(document, {name: Path(path).read_bytes() for name, path in named})
            return Processed(summary, files, self._merged(record, produced), launch=launch)
        finally:
            if step.printed_file:
                Path(printed).unlink(missing_ok=True)
            if reason := remove_folder(folder):
                self.context.warn(f"could not remove the folder {folder}: {reason}")

    def _lay_out(self, record: Record, values: Record, folder: str) -> list[str]:
        """Puts the input files in place, and gives any further arguments."""
        if (bundle := self.step.bundle) and not unsafe_name(to := bundle.to.removeprefix("./")):
            os.makedirs(os.path.dirname(f"{folder}/{to}"), exist_ok=True)
            os.symlink(self.context.path(to), f"{folder}/{to}")  # so that `args` find it where `executable` does
        if self._input:
            _put(folder, fill(self._input, values), self._content(record))
        if not callable(self.step.input):
            return []
        given = _called(self.step.input, "input", self._shown(record))
        given = Input(**given) if isinstance(given, Mapping) and given.keys() <= {"files", "args"} else given
        if not isinstance(given, Input) or isinstance(given.args, str):
            raise StepError("`input` must return an `Input`, with a map of `files` and a list of `args`")
        for name, content in given.files.items():
            content = _called(content.read_bytes, "input") if isinstance(content, Path) else content
            _put(folder, name, [content.encode() if isinstance(content, str) else content])
        return [str(argument) for argument in given.args]

    def _launch(self, record: Record, arguments: Sequence[str], folder: str, printed: str) -> Finished:
        step, run = self.step, self.context.run
        try:
            with ExitStack() as stack:
                stdin: Iterable[bytes] | None = self._content(record) if step.stdin else None
                if self._identity:
                    source = stack.enter_context(run.home.blobs.open(record))
                    stdin = stack.enter_context(plain_pieces(source, self._identity))
                stdout: Sink | None = (lambda _: None) if step.stdout == "ignore" else None
                if step.printed_file:
                    stdout = stack.enter_context(sink_into(stack.enter_context(open(printed, "wb")), self._recipient))
                argv = [self.executable, *step.args, *arguments]
                program = Program(
                    argv,
                    self.environment,
                    step.limit_ms,
                    folder,
                    step.kill_after_ms,
                    stdin,
                    stdout,
                    masks=self._masks,
                )
                ended = run.tasks.launcher.launch(program, self.cancelled)
        except StartFailed as error:
            raise _Refused("start_failed", str(error)) from None
        except NotDecrypted as error:
            raise _Refused("unreadable_file", str(error)) from None
        if not ended.ok:
            code, cause = ended.failure(step.limit_ms)
            raise _Refused(code, f"the program {cause}", ended.stderr_tail, ended)
        return ended

    def _summary(self, ended: Finished) -> tuple[str, Any]:
        try:
            text = self._masks.text(ended.stdout.decode("utf-8-sig").strip())
            document = read_json(text)
        except ValueError as error:
            reason = "it is not UTF-8" if isinstance(error, UnicodeError) else str(error) if text else "it is empty"
            cause = "stdout is not one JSON document, and the step does not say `stdout: ignore`"
            raise _Refused("invalid_json", cause, reason, ended) from None
        if self._faults_of and (faults := self._faults_of(text, document)):
            cause = ". ".join(f"{name}: {message}" for name, message in faults.items())
            raise _Refused("invalid_summary", f"the summary breaks its contract. {cause}", None, ended, faults)
        return text, document

    def _renamed(self, produced: str, values: Record, ended: Finished) -> str:
        name = fill(self.step.output_name, values, escape_file_name, verbatim={PRODUCED: produced})
        if unsafe_name(name):
            raise _Refused("bad_output_name", "a produced file has a name that is not safe", ascii(name), ended)
        return name

    def _kept(self, path: str, output: str) -> Stored:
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
