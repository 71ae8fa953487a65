"""The world beyond the database: files that the shop's code appends to, and that no rollback or kill can undo."""

import json
import os
import threading
import time
from pathlib import Path

IS_FIRST_RELEASE = os.environ.get("SHOP_RELEASE") == "first"


class Log:
    """Lines of JSON. Each is one write to the end of the file, so threads and processes can share it."""

    def __init__(self, path):
        self.path = Path(path)

    def add(self, *values):
        with self.path.open("ab", buffering=0) as file:
            file.write(json.dumps(values).encode() + b"\n")

    def read(self):
        self.path.touch()
        return [json.loads(line) for line in self.path.read_text().split("\n")[:-1]]


#: What was done, and under which idempotency key.
deeds = Log("deeds.log")
#: Where the first release stands still.
stalls = Log("stalls.log")


def stall(place):
    """Under the first release, stay here until the process is killed."""
    if IS_FIRST_RELEASE:
        stalls.add(place)
        threading.Event().wait()


def phone_the_bank():
    if IS_FIRST_RELEASE:
        raise ConnectionError("The bank does not answer.")


def eventually(condition):
    """Poll until it holds. The limit is only there to end a test that has failed."""
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline, f"{condition.__qualname__} never came true"
        time.sleep(0.05)
