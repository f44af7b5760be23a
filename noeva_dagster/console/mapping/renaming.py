"""Renaming a field in each later step that uses it."""

from collections.abc import Mapping

from noeva_dagster.console.editing.draft import Draft
from noeva_dagster.console.mapping.references import Renames, renamed_option, renamed_rule
from noeva_dagster.definition.rewriting import Was, plain
from noeva_dagster.engine.protocols import Pure, Remembering
from noeva_dagster.engine.step import Step
from noeva_dagster.model.errors import NoevaError
from noeva_dagster.model.field_references import Reference
from noeva_dagster.model.records import step_of
from noeva_dagster.state.run_folder import RunFolder
from noeva_dagster.steps.merge.step import Merge


class Renaming:
    def __init__(self, draft: Draft, already_changed: Mapping[str, Renames], last_run: RunFolder | None) -> None:
        """`already_changed` has the steps at which it starts, each with the fields that are renamed in its records."""
        self._draft = draft
        self._graph = draft.saved.graph
        self._last_run = last_run
        self._output_renames = dict(already_changed)
        self.changed_steps: list[str] = []
        self.warnings: list[str] = []

    def apply(self) -> None:
        for name in self._graph.in_order(self._graph.steps):
            if name not in self._output_renames:
                self._visit(self._graph.steps[name])

    def _visit(self, step: Step) -> None:
        renames: dict[str, str] = {}
        for stream in self._graph.inputs(step.name):
            renames |= self._renames_in(stream)
        table = next(iter(self._graph.named_inputs(step.name)), "")
        table_renames = self._output_renames.get(table, {})
        if not renames and not table_renames:
            return
        obstacle = self._obstacle(step, renames)
        if obstacle:
            raise NoevaError(f"`{next(iter(renames))}` cannot be renamed here, since `{step.name}` {obstacle}.")
        runs_users_code = isinstance(step, Pure) and step.runs_users_code
        if step.field_references is None or runs_users_code:
            self.warnings.append(f"`{step.name}` has code of its own, which may use the old name and is not changed.")

        self._output_renames[step.name] = self._passed_on(step, renames)  # before its options get the new names
        texts_before = dict(self._draft.texts)
        self._rename_in_options(step, renames, table_renames)
        if self._draft.texts != texts_before:
            self.changed_steps.append(step.name)

    def _renames_in(self, stream: str) -> Renames:
        return self._output_renames.get(step_of(stream), {})

    def _passed_on(self, step: Step, renames: Renames) -> Renames:
        """Returns the renames of those fields that the step's own records still have."""
        if step.fields_passed_on is None:
            return renames
        passed_on = self._draft.step_options(step.name).get(step.fields_passed_on, ())
        if isinstance(passed_on, str):
            passed_on = [passed_on]
        return {old: new for old, new in renames.items() if old in passed_on}

    def _rename_in_options(self, step: Step, renames: Renames, table_renames: Renames) -> None:
        options = self._draft.step_options(step.name)
        changes = {}
        for option, reference in (step.field_references or {}).items():
            if reference is Reference.RULES:
                self._rename_in_rules(step.name, renames)
                continue
            default = type(step).model_fields[option].get_default(call_default_factory=True)
            old = options.get(option, default)
            if not old:
                continue
            new = renamed_option(reference, old, renames, table_renames)
            if plain(new) != old:
                changes[option] = new
        self._draft.change_step(step.name, changes)

    def _rename_in_rules(self, name: str, renames: Renames) -> None:
        rules = [Was(position, renamed_rule(rule, renames)) for position, rule in enumerate(self._draft.rules(name))]
        self._draft.change_rules(name, rules)

    def _obstacle(self, step: Step, renames: Renames) -> str | None:
        """Says why the step would break if these fields of its input were renamed, or gives None."""
        for stream in reversed(self._graph.inputs(step.name)):
            not_renamed_there = renames.keys() - self._renames_in(stream).keys()
            if any(self._may_have_field(stream, old, step) for old in not_renamed_there):
                return f"also gets a field of that name from `{stream}`"
        for old in reversed(list(renames)):
            why = step.why_name_is_fixed(old)
            if why:
                return why
        if renames and self._remembers_records(step):
            return "remembers earlier records, which have the old name"
        return None

    def _remembers_records(self, step: Step) -> bool:
        if not isinstance(step, Remembering) or self._last_run is None:
            return False
        drops_missing_rows = self._draft.step_options(step.name).get("missing") == "drop"
        gets_only_new_files = any(self._graph.paths_of_new_files(step.name))
        return gets_only_new_files or not drops_missing_rows

    def _may_have_field(self, stream: str, field: str, reader: Step) -> bool:
        if self._last_run and self._last_run.has_records(stream):
            return field in self._last_run.scan(stream).collect_schema()
        # With no records to look at, the sources of a merge are taken to share only its key.
        if isinstance(reader, Merge):
            return field in reader.key_fields
        return True
