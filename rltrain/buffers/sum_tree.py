"""A sum tree in one array: node i has children 2i and 2i + 1, and the second half are the leaves.

A batch moves through it a level at a time, so that its cache misses overlap. Each sum is computed anew
from its children, so rounding never builds up. Both engines call these functions.
"""

import numpy as np

from rltrain.base.jit import compiler
from rltrain.base.spec import Array

compiled = compiler("buffers/sum_tree.py", _nrt=False)


def empty(capacity: int) -> Array:
    return np.zeros(2 << max(1, (capacity - 1).bit_length()))


def rebuild(tree: Array) -> None:
    """Every sum, from the leaves."""
    level = len(tree) // 2
    while level > 1:
        tree[level // 2 : level] = tree[level : 2 * level : 2] + tree[level + 1 : 2 * level : 2]
        level //= 2


@compiled
def refresh(tree: Array, slots: Array) -> None:
    """The sums above these slots."""
    leaves, shift = len(tree) // 2, 1
    while leaves >> shift:
        for slot in slots:
            node = np.uint64((leaves + slot) >> shift)
            tree[node] = tree[node + node] + tree[node + node + np.uint64(1)]
        shift += 1


@compiled
def find(tree: Array, mass: Array, slots: Array) -> None:
    """The slot at which the running sum passes each mass; never an empty one. Uses up `mass`."""
    leaves = len(tree) // 2
    for i in range(len(slots)):
        slots[i] = 1
    while slots[0] < leaves:
        for i in range(len(slots)):
            left = np.uint64(2 * slots[i])
            go_right = (mass[i] >= tree[left]) & (tree[left + np.uint64(1)] > 0)
            mass[i] -= go_right * tree[left]
            slots[i] = 2 * slots[i] + go_right
    for i in range(len(slots)):
        slots[i] -= leaves


@compiled
def draw(tree: Array, uniforms: Array, beta: float, slots: Array, weight: Array) -> None:
    """A slot from each equal share of the total, weighted relative to the batch's largest weight."""
    leaves, size = len(tree) // 2, len(slots)
    for i in range(size):
        uniforms[i] = (i + uniforms[i]) * tree[1] / size
    find(tree, uniforms, slots)
    least = np.inf
    for slot in slots:
        least = min(least, tree[leaves + slot])
    for i in range(size):
        weight[i] = np.float32(least / tree[leaves + slots[i]]) ** np.float32(beta)


@compiled
def reprioritize(tree: Array, slots: Array, td_error: Array, alpha: float, epsilon: float) -> None:
    """Also keeps the largest priority so far in `tree[0]`, which is no node."""
    leaves = len(tree) // 2
    for i in range(len(slots)):
        priority = np.float32(abs(td_error[i]) + epsilon) ** np.float32(alpha)
        # Above zero, so that a held slot never looks empty; this also keeps NaN out.
        tree[leaves + slots[i]] = priority if priority > 1e-30 else np.float32(1e-30)
        tree[0] = max(tree[0], tree[leaves + slots[i]])
    refresh(tree, slots)
