"""Scores turned into pages: keys, limits, incidents and a state that survives restarts."""

from odavg_stream.fleet.feedback import Feedback
from odavg_stream.fleet.mute import MuteWindow
from odavg_stream.fleet.summary import IncidentGroup, Symptom
from odavg_stream.monitor.monitor import Monitor
from odavg_stream.monitor.reasons import DerivedReason, summarise
from odavg_stream.monitor.records import Incident, Status, Verdict, Verdicts

__all__ = [
    "DerivedReason",
    "Feedback",
    "Incident",
    "IncidentGroup",
    "Monitor",
    "MuteWindow",
    "Status",
    "Symptom",
    "Verdict",
    "Verdicts",
    "summarise",
]
