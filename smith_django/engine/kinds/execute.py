"""`execute`, and the stages of a `pipeline`: call one agent."""

from dataclasses import replace
from functools import partial

from smith_django.agents import batch, call_agent, check_workflow_input, check_workflow_output
from smith_django.agents.streaming import Stream
from smith_django.declare.execute import Execute
from smith_django.declare.pipeline import Handover
from smith_django.engine.patterns import passed_on, turns_from
from smith_django.engine.results import StepResult, output_into
from smith_django.journal import Cursor


def execute(transition: Execute, cursor: Cursor) -> StepResult:
    turns = partial(turns_from, transition.input, cursor)
    stream = Stream.of(cursor, transition.stream, transition.stream_field) if transition.stream else None
    check_workflow_input(cursor)
    if transition.mode:
        with cursor.blamed():
            batch.choose(cursor, transition.mode)
    answer = call_agent(cursor, transition.agent, turns, shared=not transition.isolated, display=stream)
    check_workflow_output(cursor, answer.output)
    if stream:
        stream.accepted = answer.text
    return output_into(cursor, transition.into, answer.data, messages=() if transition.isolated else answer.messages)


def handover(transition: Handover, cursor: Cursor) -> StepResult:
    """A later stage of an isolated pipeline."""
    given = replace(transition, input=lambda context: passed_on(cursor.run.output_data, by=transition.previous))
    return execute(given, cursor)
