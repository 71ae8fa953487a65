"""What OpenAI's two APIs share: their address, their keys, and how they count."""

import re

from smith_django.providers import profiles, reading
from smith_django.providers.reading import mapping
from smith_django.providers.schemas import for_openai
from smith_django.providers.types import OutputSchema, Usage
from smith_django.providers.wire import Body, WireProvider

#: Left to choose, newer models bill for an image at its full size.
DETAIL = "high"


class OpenAI(WireProvider):
    vendor = "openai"
    key_variable = "OPENAI_API_KEY"
    url_variable = "OPENAI_BASE_URL"
    default_url = "https://api.openai.com/v1"

    def key_headers(self, key: str) -> dict[str, str]:
        if re.search(profiles.AZURE_HOST, self.host()) and not key.startswith("eyJ"):  # an Entra token is a JWT
            return {"api-key": key}
        return {"authorization": f"Bearer {key}"}


def json_schema(output: OutputSchema) -> Body:
    return {"name": re.sub(r"[^a-zA-Z0-9_-]", "_", output.name)[:64] or "output", **for_openai(output.schema)}


def usage(given: Body, input_name: str, output_name: str) -> Usage:
    input, output, total = given.get(input_name), given.get(output_name), given.get("total_tokens")
    cache = mapping(given.get(f"{input_name}_details"))
    if all(map(reading.is_count, (input, output, total))):
        # xAI, and Gemini behind this API, bill for thinking and count it only in the total.
        output = max(given[output_name], given["total_tokens"] - given[input_name])
    return reading.usage(
        input,
        output,
        read=cache.get("cached_tokens") or given.get("prompt_cache_hit_tokens") or given.get("num_cached_tokens"),
        write=cache.get("cache_write_tokens"),
        thinking=mapping(given.get(f"{output_name}_details")).get("reasoning_tokens"),
        inclusive=True,
    )
