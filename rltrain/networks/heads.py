"""A head for each discrete part of an action.

Scores and masks are [B, sum(spec.choices)]: the parts' entries side by side. Indices are [B] for one part and
[B, parts] for several. Neighbouring parts of one size are computed together.
"""

import math
from collections.abc import Sequence
from functools import cache
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rltrain.base.spec import Array, Spec

NO_CHANCE = -1e30  # its logarithm: finite, so that 0 times it is 0


@cache
def _runs(choices: tuple[int, ...]) -> list[tuple[slice, slice, tuple[int, int]]]:
    """For each run of equal parts: its columns among the scores and among the indices, and its shape."""
    runs, column, part = [], 0, 0
    for size, equal in groupby(choices):
        count = len(list(equal))
        runs.append((slice(column, column + count * size), slice(part, part + count), (count, size)))
        column, part = column + count * size, part + count
    return runs


def split(spec: Spec, scores: Any) -> list[Any]:
    """Views of an array or a tensor, each with one part's entries along its last axis."""
    if len(spec.choices) == 1:
        return [scores]
    return [scores[:, columns].reshape(-1, *shape) for columns, _, shape in _runs(spec.choices)]


def join(heads: Sequence[Tensor]) -> Tensor:
    """The reverse of `split`."""
    flat = [head.flatten(1) for head in heads]
    return flat[0] if len(flat) == 1 else torch.cat(flat, dim=1)


def allowed(scores: Tensor, mask: Tensor | None, otherwise: float = -math.inf) -> Tensor:
    return scores if mask is None else scores.masked_fill(~mask, otherwise)


def best(spec: Spec, scores: Tensor, mask: Tensor | None = None) -> Tensor:
    """The index of each part's highest allowed score."""
    indices = [head.argmax(dim=-1) for head in split(spec, allowed(scores, mask))]
    return indices[0] if len(indices) == 1 else torch.cat(indices, dim=1)


def best_in_numpy(spec: Spec, scores: Array, mask: Array | None = None) -> Array:
    if mask is not None:
        scores = np.where(mask, scores, -np.inf)
    if len(spec.parts) < 2:
        return scores.argmax(1)
    return np.concatenate([head.argmax(2) for head in split(spec, scores)], axis=1)


def total(spec: Spec, scores: Tensor, indices: Tensor) -> Tensor:
    """[B]: the sum of the scores that the indices pick."""
    if len(spec.choices) == 1:
        return scores.gather(1, indices.reshape(-1, 1)).squeeze(1)
    heads = zip(split(spec, scores), _runs(spec.choices), strict=True)
    return join([head.gather(2, indices[:, parts, None]) for head, (_, parts, _) in heads]).sum(dim=1)


def one_hot(spec: Spec, indices: Tensor) -> Tensor:
    indices = indices.reshape(-1, len(spec.choices), 1)
    runs = _runs(spec.choices)
    flags = [indices[:, parts] == torch.arange(size, device=indices.device) for _, parts, (_, size) in runs]
    return join(flags).float()


def means(spec: Spec, scores: Tensor) -> Tensor:
    """In place of each score, its part's mean."""
    return join([head.mean(dim=-1, keepdim=True).expand_as(head) for head in split(spec, scores)])


def sums(spec: Spec, scores: Tensor) -> Tensor:
    """In place of each score, its part's sum."""
    return join([head.sum(dim=-1, keepdim=True).expand_as(head) for head in split(spec, scores)])


def centered(spec: Spec, scores: Tensor) -> Tensor:
    return scores - means(spec, scores)


def log_softmax(spec: Spec, logits: Tensor, mask: Tensor | None = None) -> Tensor:
    """Within each part."""
    return join([head.log_softmax(dim=-1) for head in split(spec, allowed(logits, mask, NO_CHANCE))])


def separate(spec: Spec, action: Tensor) -> tuple[Tensor, Tensor]:
    """An action's continuous dimensions and its indices. Either may have no columns."""
    if spec.discrete:
        return action.new_zeros((len(action), 0), dtype=torch.float32), action
    return action[:, : spec.continuous_size], action[:, spec.continuous_size :].long()
