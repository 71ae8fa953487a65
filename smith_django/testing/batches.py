"""Answers batch requests from scripts. They are queued, held for and priced as ever."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from unittest import mock

from smith_django.agents import batch as queue
from smith_django.declare import registry
from smith_django.declare.agent import Agent
from smith_django.dispatch.batches import outcomes, submission
from smith_django.dispatch.batches.job import Job
from smith_django.models import BatchItem
from smith_django.providers import Provider, Request
from smith_django.testing.scripts import ScriptedProvider


@contextmanager
def answered_by(provider_for: Callable[[type[Agent[Any]], str], Provider]) -> Iterator[None]:
    screened = submission.screened

    def unscripted(job: Job) -> Iterator[tuple[BatchItem, Request]]:
        for item, request in screened(job):
            provider = provider_for(registry.agents[item.receipt.agent], job.batch.provider)
            if not isinstance(provider, ScriptedProvider):
                yield item, request
                continue
            try:
                outcome = outcomes.replied(replace(provider, batch=True).complete(request))
            except Exception as error:
                outcome = outcomes.failed(error)
            outcomes.deliver(job, {item.pk: outcome})

    with mock.patch.object(submission, "screened", unscripted), mock.patch.object(queue, "window", lambda: -1):
        yield
