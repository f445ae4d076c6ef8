"""The fused CPU engine: a whole cycle of updates in one compiled call, on the agent's own memory.

Activations are [features, batch], so that every loop runs along the batch. The batch is padded to whole
vectors; the padding's gradients stay zero, so it changes nothing.
"""

from rltrain.base.jit import compiler

_SOURCES = (
    "engine/kernels/*.py",
    "buffers/sum_tree.py",
    "buffers/exploratory.py",
    "networks/adam.py",
    "networks/policy.py",
)

# Kernels allocate nothing, so they do without reference counts. NaN keeps its meaning throughout.
_OPTIONS = {"_nrt": False, "no_cfunc_wrapper": True}
kernel = compiler(*_SOURCES, fastmath={"contract"}, **_OPTIONS)
reduction = compiler(*_SOURCES, fastmath={"contract", "reassoc"}, **_OPTIONS)
cycle = compiler(*_SOURCES, fastmath={"contract"}, nogil=True, **_OPTIONS)
