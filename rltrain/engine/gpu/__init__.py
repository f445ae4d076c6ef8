"""The torch engine on a GPU: replay on the device, and updates as CUDA graphs.

Both only deliver the same batches to the same `update` sooner. Checkpoints hold nothing of them.
"""
