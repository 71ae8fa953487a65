"""Keys are never stored, so each dealing with a vendor asks the workflows for them again."""

from typing import TYPE_CHECKING

from smith_django import values
from smith_django.agents.send import tenant_key
from smith_django.dispatch.batches.job import Job
from smith_django.errors import ProviderError
from smith_django.journal import Lease
from smith_django.models import BatchItem
from smith_django.store import pool
lazy from smith_django.providers.batch_apis import batch_api

if TYPE_CHECKING:
    from smith_django.providers.batches import BatchAPI


def account_of(api: BatchAPI) -> str:
    return values.digest([api.provider.root(), api.key or api.provider.configured_key()])


def api_for(job: Job) -> BatchAPI | None:
    """The API with the key that the batch was sent with, or else with its successor. None if its runs are gone."""
    batch = job.batch
    if not batch.tenant:
        return batch_api(batch.provider)
    successor, failure = None, ""
    try:
        for page in job.pages(BatchItem.objects.select_related("receipt__run").defer("request")):
            for run in (item.receipt.run for item in page if item.receipt.run):
                try:
                    api = batch_api(batch.provider, tenant_key(Lease(run), batch.provider))
                except Exception as error:
                    failure = f"{run.workflow}.credentials raised {type(error).__name__}."
                    continue
                if account_of(api) == batch.account:
                    return api
                successor = successor or api
    finally:
        pool.let_go()
    if failure and not successor:
        raise ProviderError(f"No run gave a key: {failure}", kind="auth", retryable=True)
    return successor
