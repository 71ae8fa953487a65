"""The tables. Read them freely; only the engine's operations write run state."""

import sys

from smith_django.models.approval import Approval
from smith_django.models.artifact import Artifact
from smith_django.models.batch import Batch, BatchItem
from smith_django.models.call import Call, Memo
from smith_django.models.checkpoint import Checkpoint, Message
from smith_django.models.chunk import Chunk
from smith_django.models.evaluation import Evaluation
from smith_django.models.ledger import Ledger, Posting
from smith_django.models.receipt import Receipt
from smith_django.models.run import Run
from smith_django.models.signal import Signal
from smith_django.models.throttle import Throttle

__all__ = [
    "Approval",
    "Artifact",
    "Batch",
    "BatchItem",
    "Call",
    "Checkpoint",
    "Chunk",
    "Evaluation",
    "Ledger",
    "Memo",
    "Message",
    "Posting",
    "Receipt",
    "Run",
    "Signal",
    "Throttle",
]

# Django must know every model at start-up, and with `python -X lazy_imports=all` only a use of a name imports it.
for _name in __all__:
    getattr(sys.modules[__name__], _name)
