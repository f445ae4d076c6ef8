"""Imported once, by the server process that forks the workers, to spare each job its first seconds."""

import gc
import importlib
import signal

from rltrain.runs.signals import STOPS

for number in STOPS:
    signal.signal(number, signal.SIG_IGN)  # the server must outlive the jobs' saving, to report their ends

gc.disable()  # modules live for good, and searching them for garbage slows the start, forks and the exit
for module in ("rltrain.sweeps.worker", "rltrain.runs.launch"):
    importlib.import_module(module)
importlib.import_module("numba.core.registry").cpu_target.target_context.refresh()
gc.freeze()
gc.enable()
