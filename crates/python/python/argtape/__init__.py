"""Judge every task of an NPU run by a few lines of numpy or torch.

import argtape

capture = argtape.open("outputs/run")
result = capture.verify({"add": lambda a, b: a + b})
print(result)
result.raise_if_bad()
"""

from ._capture import Capture, open
from ._errors import BadTaskError, CaptureWarning, Error, NoPayloadError, NotCheckedError
from ._native import VERSION, Record, Task
from ._record import record
from ._results import Answer, Check, Diff, Info, Listing, Replay, Site, TaskId, TaskVerdict, Why

__version__ = VERSION

__all__ = [
    "Answer",
    "BadTaskError",
    "Capture",
    "CaptureWarning",
    "Check",
    "Diff",
    "Error",
    "Info",
    "Listing",
    "NoPayloadError",
    "NotCheckedError",
    "Record",
    "Replay",
    "Site",
    "Task",
    "TaskId",
    "TaskVerdict",
    "Why",
    "open",
    "record",
]
