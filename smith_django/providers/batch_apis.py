"""Finds the batch API behind an alias."""

from smith_django.providers import faults
from smith_django.providers.aliases import get_provider
from smith_django.providers.anthropic import Anthropic
from smith_django.providers.anthropic_batches import AnthropicBatches
from smith_django.providers.batches import BatchAPI
from smith_django.providers.openai import OpenAI
from smith_django.providers.openai_batches import OpenAIBatches


def batch_api(alias: str, key: str | None = None) -> BatchAPI:
    provider = get_provider(alias)
    if isinstance(provider, Anthropic):
        return AnthropicBatches(provider, key)
    if isinstance(provider, OpenAI):
        return OpenAIBatches(provider, key)
    raise faults.refused(
        f"The provider {alias!r} has no batch API. "
        'Use one whose API is anthropic, openai-chat or openai-responses, or set mode="sync".',
        "not_found",
    )
