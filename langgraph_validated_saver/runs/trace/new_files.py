"""Files that a repeat of a task would add to, and not replace.

To replace a file is no act, because doing it twice leaves the same. But a file in an outbox has a
new name each time, and a second one would be a second order.
"""

from __future__ import annotations

import os
import time

from .model import Act, ActKind
from .moments import Moment
from .recorder import Recorder


def acts_of_new_files(recorder: Recorder) -> list[Act]:
    """One act if the task has left a file that had to be new, or is named by its time or UUID."""
    log = recorder.files
    moment = Moment([recorder.span], recorder.uuids)
    today = time.strftime("%Y%m%d", time.localtime(recorder.started))
    for path in log.created.intersection(log.written):
        name = os.sep.join(path.split(os.sep)[-2:])  # The new name may be its folder's.
        is_new_each_time = path in log.created_once or today in name or moment.mask(name) != name
        if is_new_each_time and os.path.lexists(path):
            return [Act(ActKind.FILE, "created a file under a new name", (), recorder.answers)]
    return []
