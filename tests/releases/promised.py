"""The part of the interface that the manual shows. Only that is held from one release to the next.

Usage: python -m tests.releases.promised > tests/releases/VERSION.json

The manual is the one beside this file. The product is whichever `noeva_dagster` Python finds.
"""

import json
import re
from pathlib import Path

import noeva_dagster
from tests.releases.interface import interface

DOCS = Path(__file__).parents[2] / "docs"

_RUN_KEYWORDS = "strict allow_shrink force no_cache dry_run diff profile home resources"
# These names are ordinary words, so a search of the manual cannot tell which it shows. Each subject is listed with its
# facts instead. A position is held only where the manual gives the argument by position.
LISTED = {
    "console /api/feeds/*": "GET HEAD",
    "console /api/projects/*/pipeline/events": "GET",
    "console /projects/*": "GET",
    "dagster resources": "noeva_store launcher vault the_probe_params",
    "dagster run tags": "noeva/force noeva/no_cache noeva/replay noeva/status",
    "python DefinitionError": "base=NoevaError base=ValueError",
    "python Finished": "ok exit_code signal stopped stdout stderr",
    "python Input()": "files args",
    "python Kind": "FILES ROWS",
    "python NoevaError": "",
    "python Outcome()": "records records@0 filtered merged refused figures",
    "python ProcessLauncher()": "base_dir",
    "python ProcessLauncher.folder()": "",
    "python ProcessLauncher.run()": "argv argv@0 timeout_ms kill_after_ms cwd pass_env env stdin stdout stderr",
    "python Produced": "summary files",
    "python RunResult": "summary diff",
    "python RunResult.records()": "step step@0",
    "python RunResult.refused()": "",
    "python StartFailed": "base=NoevaError",
    "python Step": "takes gives refuses",
    "python Step.run()": "records@0 context@1",
    "python Store()": "",
    "python Task": "base=Step",
    "python Task.perform()": "given@0 context@1",
    "python Vault()": "",
    "python Vault.get()": "name name@0",
    "python Vault.masked()": "text text@0",
    "python build_definitions()": "pipelines pipelines@0 resources resources@1",
    "python context": "path refuse say warn",
    "python context.run": "values is_dry",
    "python context.run.secrets": "get",
    "python load_definitions()": "folder folder@0 resources resources@1",
    "python load_pipeline()": "path path@0",
    "python replay()": f"pipeline_or_path pipeline_or_path@0 run_id run_id@1 with_tasks {_RUN_KEYWORDS}",
    "python run()": f"pipeline_or_path pipeline_or_path@0 params params@1 resume {_RUN_KEYWORDS}",
}
# The reference of these is generated from the classes that check them, or the manual gives the pattern of their names.
WHOLE = (
    "yaml ",
    "dagster assets",
    "dagster checks",
    "dagster groups",
    "dagster jobs",
    "dagster schedules",
    "dagster sensors",
)
OPTION_CLASSES = ("Field", "Handlers", "Hooks", "Pipeline", "Rule", "Schedule", "Trigger")


def promised(offered):
    """`offered` is what `interface` returns."""
    manual = "\n".join(page.read_text() for page in [*DOCS.glob("guides/*.md"), *DOCS.glob("reference/*.md")])
    results = (DOCS / "reference/results.md").read_text()
    figures = "\n".join(sentences_on_figures())
    whole = (*WHOLE, *constructors_of_options())

    held = {}
    for subject, facts in offered.items():
        if subject in LISTED:
            held[subject] = [fact for fact in facts if fact in LISTED[subject].split() or fact.endswith("!")]
        elif subject.startswith(whole):
            held[subject] = facts
        elif subject.startswith("cli ") and is_named(subject.split()[-1], manual):
            held[subject] = [fact for fact in facts if is_flag_shown(fact, manual)]
        elif subject.startswith(("summary", "dead letter")) and is_key_shown(subject, results):
            held[subject] = [fact for fact in facts if is_key_shown(fact, results + figures)]
    return held


def constructors_of_options():
    """The subjects of the classes that take the options of the YAML."""
    for name in noeva_dagster.__all__:
        thing = getattr(noeva_dagster, name)
        is_step = isinstance(thing, type) and issubclass(thing, noeva_dagster.Step)
        if is_step or name in OPTION_CLASSES:
            yield f"python {name}()"


def sentences_on_figures():
    """An action's page says which figures it adds to the summary."""
    for page in DOCS.glob("reference/actions/*.md"):
        yield from re.findall(r"\breports\b[^.]*", page.read_text())


def is_named(word, text):
    return re.search(rf"(?<![\w-]){re.escape(word)}(?![\w-])", text) is not None


def is_flag_shown(fact, manual):
    if fact.startswith("argument") or fact.endswith("!"):
        return True
    flag, _, choice = fact.removesuffix("...").partition("=")
    return is_named(flag, manual) and (not choice or is_named(choice, manual))


def is_key_shown(fact, text):
    """Says whether the last word of a fact, such as `ok` in `status=ok`, stands in the text as code."""
    if fact in ("summary", "dead letter"):  # the documents themselves
        return True
    word = re.findall(r"\w+", fact)[-1]
    return any(is_named(word, code) for code in re.findall(r"`([^`]+)`", text))


if __name__ == "__main__":
    lines = (f"{json.dumps(subject)}: {json.dumps(facts)}" for subject, facts in promised(interface()).items())
    print("{\n" + ",\n".join(lines) + "\n}")
