"""`odavg feedback`: say that an incident was real, false or missed."""

import click

from odavg_stream.cli.requests import create_group, print_response

command = create_group(
    "feedback",
    "Move a key's sensitivity in STATE, also while watch or prometheus is running on it.",
)


@command.command("real")
@click.argument("incident_id")
def confirm_incident(incident_id: str) -> None:
    """Confirm an incident, so that it is never learned as normal."""
    print_response("add_feedback", incident_id=incident_id, is_incident=True)


@command.command("false")
@click.argument("incident_id")
def reject_incident(incident_id: str) -> None:
    """Mark an incident as a false alarm."""
    print_response("add_feedback", incident_id=incident_id, is_incident=False)


@command.command("missed")
@click.argument("start")
@click.argument("end")
@click.option("--key", help="The key, as records show it. Omit it for an input without keys.")
def report_missed_incident(start: str, end: str, key: str | None) -> None:
    """Report an incident from START to END that did not page."""
    print_response("add_missed_incident", key=key, start=start, end=end)


@command.command("list")
def list_feedback() -> None:
    """Print all feedback as JSON Lines, oldest first."""
    print_response("list_feedback")


@command.command("withdraw")
@click.argument("feedback_id")
def withdraw_feedback(feedback_id: str) -> None:
    """Withdraw feedback, by the id that list prints."""
    print_response("remove_feedback", feedback_id=feedback_id)
