"""How the home keeps the folders that `after` moves files between: as they are, or concealed for a sealed pipeline."""

from contextlib import suppress

from noeva_dagster.engine.run_context import RunContext
from noeva_dagster.security.concealed import OtherIdentity, concealed, revealed
from noeva_dagster.security.sealed_files import SEALED
from noeva_dagster.state import moves
from noeva_dagster.state.checksums import Damaged
from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.state.staging import staged

_NOTE = ".note.json"


def stored_form(folder: str, run: RunContext) -> str:
    """Gives a folder, in whichever form it comes, as this run stores it."""
    plain = revealed(folder)
    return concealed(plain) if _is_sealed(run) else plain


def restate_folders(run: RunContext) -> None:
    """Brings what earlier runs stored into this run's form, so that the folders can be compared.

    They differ after an upgrade, once a pipeline is sealed or unsealed, and once the vault has a new identity.
    """
    operations = run.home.operations
    nothing_is_plain = run.home.path / "sealed" / run.pipeline
    if not _is_sealed(run):
        nothing_is_plain.unlink(missing_ok=True)
    routes = moves.routes(operations, run.pipeline)
    for folder in {folder for route in routes for folder in (route.source, route.target)}:
        try:
            restated = stored_form(folder, run)
        except OtherIdentity:
            if run.options.force:
                moves.forget_moved_to(operations, run.pipeline, folder)
            continue
        if restated != folder:
            moves.rename_folder(operations, run.pipeline, folder, restated)
    if _is_sealed(run) and not nothing_is_plain.exists():
        for run_folder in run.home.run_folders(run.pipeline):
            _restate_notes(run_folder, run)
        moves.erase_former_values(operations)
        with staged(nothing_is_plain) as file:
            file.touch()


def _restate_notes(folder: RunFolder, run: RunContext) -> None:
    for path in folder.path.glob(f"*{_NOTE}"):
        step = path.name.removesuffix(_NOTE)
        with suppress(Damaged, OtherIdentity):  # whatever needs such a note says so
            note = folder.note(step)
            if "folders" in note:
                note["folders"] = [name and stored_form(name, run) for name in note["folders"]]
                folder.save_note(step, note)
                folder.flush(f"{step}.note")


def _is_sealed(run: RunContext) -> bool:
    return run.paths.code in SEALED
