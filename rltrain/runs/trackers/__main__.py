"""Follows the run that the argument names, until the trainer writes a line or dies."""

import os
import sys
import threading

from rltrain.base.redaction import redact_output
from rltrain.runs.folder import RunFolder
from rltrain.runs.trackers.sender import Sender

LAST_SECONDS = 120  # after the run's end; a library that hangs must not leave this process behind


def watch(pipe: int, ended: threading.Event) -> None:
    os.read(pipe, 1)
    ended.set()
    threading.Event().wait(LAST_SECONDS)
    os._exit(1)


redact_output()
# On Windows, a library in C hangs as it loads while a thread reads standard input. So the pipe moves.
pipe = os.dup(sys.stdin.fileno())
os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())
ended = threading.Event()
threading.Thread(target=watch, args=(pipe, ended), daemon=True).start()
Sender(RunFolder(sys.argv[1])).follow(ended)
