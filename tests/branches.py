"""A price list whose row has a price for each country, and a pipeline with a branch for each."""

READ = {"action": "read", "from": "in"}
PARSE = {"action": "parse", "format": "csv"}
CHECK = {"action": "validate", "fields": {"id": "text", "amount": "integer"}}
DELIVER = {"action": "serialize", "format": "csv", "columns": ["id", "amount"]}, {"action": "write", "to": "out"}


def country(code, depends="parse", **options):
    rule = {"set": {"id": f"'{code}'", "amount": code}}
    return {"name": code.lower(), "action": "rules", "depends": depends, "rules": [rule]} | options


def passing(name, depends, **options):
    """A step that changes nothing."""
    return {"name": name, "action": "rules", "depends": depends, "rules": [{"keep": "1 == 1"}]} | options


def meeting(step, *streams):
    return step | {"depends": list(streams or ("de", "fr"))}


BRANCHES = (READ, PARSE, country("DE"), country("FR"))
DIAMOND = (*BRANCHES, meeting(CHECK), *DELIVER)


def send(project, *lines):
    project.write("in/a.csv", "\n".join(["sku,DE,FR,IT", *lines, ""]))


def rows(project):
    return [line for text in project.delivered().values() for line in text.splitlines()[1:]]


def waiting(project):
    """The `id` field of each record that is an open dead letter."""
    return [letter["record"]["id"] for letter in project.letters()]


def letter_of(project, code):
    (letter,) = (each for each in project.letters() if each["record"]["id"] == code)
    return letter


def fix(project, letter, **values):
    done = project.fix(letter, **values)
    assert done.exit_code == 0, done.stderr


def decide(project, deed, letter):
    done = project.command("dead-letters", deed, ".", letter["id"])
    assert done.exit_code == 0, done.stderr
