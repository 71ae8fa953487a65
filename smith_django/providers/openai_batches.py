"""OpenAI's Batch API, for Chat Completions and Responses."""

from collections.abc import Iterator
from tempfile import TemporaryFile
from typing import IO
from uuid import uuid4

from smith_django import values
from smith_django.errors import ProviderError
from smith_django.providers import faults
from smith_django.providers.batches import BatchAPI, Refusal, Remote, checked_id, errored, unanswered
from smith_django.providers.openai_chat import OpenAIChat
from smith_django.providers.reading import mapping
from smith_django.providers.types import Request
from smith_django.providers.wire import Body, WireProvider
from smith_django.values import Json

_TAG = "smith_batch"
_UNANSWERED = {"batch_cancelled": "was cancelled", "batch_expired": "expired"}
_TOO_MUCH = ("token_limit_exceeded", "request_limit_exceeded")


class OpenAIBatches(BatchAPI):
    path = "/batches"
    first_page, next_page = "limit=100", "after"

    def serving(self, request: Request) -> WireProvider:
        return self.provider.serving(request) if isinstance(self.provider, OpenAIChat) else self.provider

    def entry(self, id: str, path: str, body: Body) -> Body:
        return {"custom_id": id, "method": "POST", "url": f"/v1{path}", "body": body}

    def stage(self, lines: Iterator[bytes], file: IO[bytes], path: str, tag: str) -> None:
        order = {"input_file_id": self._upload(lines), "endpoint": f"/v1{path}", "completion_window": "24h"}
        file.write(values.dumps(order | {"metadata": {_TAG: tag}}).encode())

    def _upload(self, lines: Iterator[bytes]) -> str:
        boundary = uuid4().hex
        field = f"--{boundary}\r\nContent-Disposition: form-data; name="
        with TemporaryFile() as form:
            form.write(f'{field}"purpose"\r\n\r\nbatch\r\n{field}"file"; filename="batch.jsonl"\r\n'.encode())
            form.write(b"Content-Type: application/octet-stream\r\n\r\n")
            form.writelines(line + b"\n" for line in lines)
            form.write(f"\r\n--{boundary}--\r\n".encode())
            headers = {"content-type": f"multipart/form-data; boundary={boundary}"}
            return self.ask("POST", "/files", lambda body: checked_id(body["id"]), form, headers=headers)

    def read(self, body: Json) -> Remote:
        status, counts = body["status"], mapping(body.get("request_counts"))
        files = (body.get("output_file_id"), body.get("error_file_id"))
        ended = status in ("completed", "failed", "expired", "cancelled")
        unbilled = ended and not files[0] and counts.get("completed", None if status != "failed" else 0) == 0
        total, completed, failed = (int(counts.get(name) or 0) for name in ("total", "completed", "failed"))
        return Remote(
            id=checked_id(body["id"]),
            status=status,
            # Replies that are counted and have no file yet are still on their way.
            done=ended and bool(status == "failed" or files[0] or not completed),
            cancelling=status == "cancelling",
            created=float(body["created_at"]),
            size=total,
            tag=str(mapping(body.get("metadata")).get(_TAG, "")),
            files=tuple(f"/files/{checked_id(id)}/content" for id in files if id),
            unbilled=unbilled,
            uncounted=max(total - completed - failed, 0) if status != "completed" else 0,
            refusal=self._failed(mapping(body.get("errors"))) if status == "failed" and unbilled else None,
        )

    def _failed(self, errors: Body) -> Refusal:
        def error(problem: Body) -> ProviderError:
            return self.scrubbed(
                faults.refused(f"The batch failed validation: {problem.get('message') or 'no reason'}")
            )

        problems = [mapping(problem) for problem in errors.get("data") or [{}]]
        culprits = {each["line"] - 1: error(each) for each in problems if isinstance(each.get("line"), int)}
        return Refusal(error(problems[0]), culprits, too_much=any(each.get("code") in _TOO_MUCH for each in problems))

    def read_result(self, line: Json) -> Body | ProviderError:
        if response := line.get("response"):
            status, body = response["status_code"], response.get("body")
            return dict(body) if 200 <= status < 300 else faults.from_status(status, {}, body)
        if why := _UNANSWERED.get(line["error"].get("code")):
            return unanswered(f"The batch {why} before this request was run.", unbilled=True)
        error = errored(line["error"])  # with no status, nothing says that it was not billed
        return ProviderError(str(error), kind=error.kind, retryable=error.retryable)
