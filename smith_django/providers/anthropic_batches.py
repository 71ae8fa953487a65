"""Anthropic's Message Batches API."""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import IO

from smith_django.errors import ProviderError
from smith_django.providers.batches import BatchAPI, Refusal, Remote, checked_id, errored, unanswered
from smith_django.providers.wire import Body
from smith_django.values import Json

_UNANSWERED = {"canceled": "was cancelled", "expired": "expired"}


class AnthropicBatches(BatchAPI):
    path = "/v1/messages/batches"
    first_page, next_page = "limit=1000", "after_id"

    def entry(self, id: str, path: str, body: Body) -> Body:
        return {"custom_id": id, "params": body}

    def stage(self, lines: Iterator[bytes], file: IO[bytes], path: str, tag: str) -> None:
        file.write(b'{"requests":[' + next(lines))
        file.writelines(b"," + line for line in lines)
        file.write(b"]}")

    def refusal(self, error: ProviderError) -> Refusal:
        if error.status == 400 and (place := re.match(r"HTTP 400: requests\.(\d{1,6})\.", str(error))):
            return Refusal(error, {int(place[1]): error})
        return super().refusal(error)

    def read(self, body: Json) -> Remote:
        id, status, counts = checked_id(body["id"]), body["processing_status"], body["request_counts"]
        return Remote(
            id=id,
            status=status,
            done=status == "ended",
            cancelling=status == "canceling",
            created=datetime.fromisoformat(body["created_at"]).timestamp(),
            size=sum(counts.values()),
            # Not `results_url`: the key goes only to the address that it was configured for.
            files=(f"{self.path}/{id}/results",),
            unbilled=status == "ended" and counts["succeeded"] == 0,
        )

    def read_result(self, line: Json) -> Body | ProviderError:
        result = line["result"]
        if result["type"] == "succeeded":
            return dict(result["message"])
        if result["type"] == "errored":
            return errored(result["error"])
        return unanswered(f"The batch {_UNANSWERED[result['type']]} before this request was run.", unbilled=True)
