"""Tools for testing a host's own adapter, and code that calls Crank."""

from crank.actors.lifecycle import JOB_TRANSITIONS, SESSION_TRANSITIONS, TransitionTable
from crank.testing.job_machine import JobMachine
from crank.testing.machine import Subject
from crank.testing.scripted import Emit, Fail, Garble, Pause, ScriptedSource
from crank.testing.session_machine import SessionMachine
from crank.testing.strategies import json_values, scripts, streaming_configs

__all__ = [
    "JOB_TRANSITIONS",
    "SESSION_TRANSITIONS",
    "Emit",
    "Fail",
    "Garble",
    "JobMachine",
    "Pause",
    "ScriptedSource",
    "SessionMachine",
    "Subject",
    "TransitionTable",
    "json_values",
    "scripts",
    "streaming_configs",
]
