"""`route`: ask the classifier, and name the next transition."""

from smith_django import values
from smith_django.agents import call_agent, check_workflow_input, check_workflow_output
from smith_django.declare.route import Route
from smith_django.engine import patterns
from smith_django.engine.results import StepResult
from smith_django.errors import InvalidRoute
from smith_django.journal import Cursor


def route(transition: Route, cursor: Cursor) -> StepResult:
    check_workflow_input(cursor)
    turns = patterns.opening(transition, cursor)
    if not transition.labels():  # the schema does not tell the model its choices
        choices = values.dumps(list(transition.routes))
        turns = patterns.briefed(cursor, turns, f"Choose the route from {choices}.")
    answer = call_agent(cursor.at("classify"), transition.classifier, turns, shared=not transition.isolated)
    check_workflow_output(cursor, answer.output)
    context = cursor.snapshot.updated({transition.into: answer.data}) if transition.into else None
    return StepResult(context=context, route=_choose(transition, answer.data["route"], answer.output.confidence))


def _choose(transition: Route, label: str, confidence: float) -> str:
    if confidence < transition.confidence_threshold:
        return transition.fallback
    if label not in transition.routes:
        raise InvalidRoute(
            f"{transition.classifier.name} chose {str(label)[:200]!r}, which is not among the routes "
            f"{list(transition.routes)}. Add it, or limit the choice with smith.Classification[Literal[...]]."
        )
    return transition.routes[label]
