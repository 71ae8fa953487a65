"""The tables. Read them freely; only the engine's operations write run state."""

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
