"""Starting, listing, following and steering runs. Each docstring is its operation's description in the schema."""

import logging
from typing import Any

from rest_framework.response import Response

from smith_django import access, values
from smith_django.api import events, filters, requests, responses, rules, starting, wire
from smith_django.api.endpoint import Endpoint, Operation
from smith_django.models import Run, Signal
from smith_django.models.fields import light

logger = logging.getLogger("smith_django.api")


def log(request: Any, action: str, run: Run) -> None:
    logger.info("User %s: %s on run %s", values.one_line(request.user.pk), action, run.pk)


class Workflows(Endpoint):
    operations = {"get": Operation("list_workflows", gives=responses.Workflows)}

    def get(self, request: Any, **kwargs: Any) -> Response:
        """The workflows that you can start."""
        offered: Any = rules.startable(request.user).values()
        results = [{"name": each.name, "input_schema": starting.input_schema(each)} for each in offered]
        return self.answer({"results": results})


class Runs(Endpoint):
    operations = {
        "get": Operation("list_runs", requests.RunFilters, responses.RunSummary, paged=True),
        "post": Operation("start_run", requests.Start, responses.RunSummary, statuses=(200, 201)),
    }

    def get(self, request: Any, **kwargs: Any) -> Response:
        """Your runs, or with `view_run` everyone's, newest first."""
        runs = filters.narrow(rules.visible_runs(request), self.given, request.user)
        return self.page(light(runs), newest_first=True)

    def post(self, request: Any, **kwargs: Any) -> Response:
        """Queue a run that you own. The status is 200 if its `key` already names one."""
        run, is_new = starting.start(request, **self.given)
        response = self.answer(run, 201 if is_new else 200)
        response["Location"] = request.build_absolute_uri(f"./{run.pk}/")
        return response


class OneRun(Endpoint):
    operations = {"get": Operation("get_run", gives=responses.Run)}

    def get(self, request: Any, **kwargs: Any) -> Response:
        """A run's status and output, and whatever more your permissions show."""
        return self.answer(self.find_run(payloads=True))


class Stream(Endpoint):
    http_method_names = ["get"]
    operations = {"get": Operation("stream_run", requests.Resume, media_type="text/event-stream")}

    def get(self, request: Any, **kwargs: Any) -> Any:
        """Server-sent events: `delta`, `reset`, `finish`, `fail` and, last, `end`."""
        run = self.find_run()
        if not rules.owns(request.user, run):
            rules.require(request.user, access.VIEW_CONTENT)
        last_id = request.headers.get("Last-Event-ID")
        given = self.validated({"after": last_id}) if last_id else self.given
        return events.respond(request._request, run, given["after"])


class SendSignal(Endpoint):
    operations = {"post": Operation("signal_run", requests.Signal, responses.Signalled)}

    def post(self, request: Any, **kwargs: Any) -> Response:
        """Answer a wait, now or once the run reaches it. Needs `signal_run`."""
        run = self.find_run(access.SIGNAL)
        given = self.given
        with self.checking_context():
            result = run.signal(**given)
        if result:
            log(request, "signal", run)
        elif result != Signal.Result.DUPLICATE:
            raise wire.Conflict(f"{result.label}.", result.value)
        return self.answer({"result": result.value})


class Cancel(Endpoint):
    operations = {"post": Operation("cancel_run", requests.Reason, responses.RunSummary)}

    def post(self, request: Any, **kwargs: Any) -> Response:
        """Stop a run's tree. Needs `view_run` and `cancel_run`, or to own it and be able to start it."""
        run = self.find_run()
        rules.require_cancel(request.user, run)
        if run.cancel(**self.given):
            log(request, "cancel", run)
        return self.answer(run)


class Retry(Endpoint):
    operations = {"post": Operation("retry_run", requests.Retry, responses.RunSummary)}

    def post(self, request: Any, **kwargs: Any) -> Response:
        """Queue a failed or held run again. Needs `view_run` and `retry_run`."""
        run = self.find_run(access.RETRY)
        access.retry(run, **self.given)
        log(request, "retry", run)
        return self.answer(run)


class SetBudget(Endpoint):
    operations = {"post": Operation("set_budget", requests.Limits, responses.RunSummary)}

    def post(self, request: Any, **kwargs: Any) -> Response:
        """Replace the limits that are given, and wake what waited for them. Needs `view_run` and `change_ledger`."""
        run = self.find_run(access.BUDGET)
        access.set_budget(run, **self.given)
        log(request, "set budget", run)
        return self.answer(run)
