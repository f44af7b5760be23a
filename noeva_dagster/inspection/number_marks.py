"""Settles a number's decimal and thousands marks by the file's other numbers."""

from noeva_dagster.inspection.fields import Choice, Proposal, Proposals
from noeva_dagster.inspection.words import MONEY, NUMBERS


def follow_settled_marks(proposals: Proposals) -> None:
    """Reads the numbers that are still open like those that are settled, since a file writes them in one way."""
    settled = {
        name: proposal.options
        for name, proposal in proposals.items()
        if "decimal_mark" in proposal.options and not proposal.readings
    }
    if len({options["decimal_mark"] for options in settled.values()}) != 1:
        return
    example = max(settled, key=lambda name: "thousands_mark" in settled[name])
    marks = {option: mark for option, mark in settled[example].items() if option in ("decimal_mark", "thousands_mark")}
    for proposal in proposals.values():
        if proposal.options["type"] == "decimal":
            _follow_marks(proposal, marks, f"as in {example}")


def _follow_marks(proposal: Proposal, marks: Choice, why: str) -> None:
    alike = [choice for choice in proposal.choices if choice.get("decimal_mark") == marks["decimal_mark"]]
    # Under an unknown heading it may be an identifier, which must not lose a point to the thousands.
    if proposal.role in NUMBERS or not any("thousands_mark" in choice for choice in alike):
        proposal.narrow(alike, why)
    if proposal.role in MONEY and not proposal.readings:
        for option, mark in marks.items():
            proposal.options.setdefault(option, mark)
