"""Follows the run that the argument names, until the trainer writes a line or dies."""

import os
import sys
import threading

from rltrain.base.redaction import redact_output
from rltrain.runs.folder import RunFolder
from rltrain.runs.trackers.sender import Sender

LAST_SECONDS = 120  # after the run's end; a library that hangs must not leave this process behind


def watch(ended: threading.Event) -> None:
    os.read(sys.stdin.fileno(), 1)
    ended.set()
    threading.Event().wait(LAST_SECONDS)
    os._exit(1)


redact_output()
ended = threading.Event()
threading.Thread(target=watch, args=(ended,), daemon=True).start()
Sender(RunFolder(sys.argv[1])).follow(ended)
