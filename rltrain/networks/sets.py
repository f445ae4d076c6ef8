"""Networks for sets of items: Deep Sets (Zaheer et al., 2017), with a pointer for picking one.

No weight belongs to a position, so neither the items' order nor their number is built in.
"""

from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise
from typing import cast

import torch
from torch import Tensor, nn

from rltrain.base.sets import SetLayout
from rltrain.base.spec import ItemSet, Spec
from rltrain.config.schema import AgentConfig
from rltrain.networks.cnn import CNN

USUAL_LOG_COUNT = 2.0


class ItemNetwork(nn.Module):
    """From each item, and the `context` that all share, to the item's features. Absent ones get zeros."""

    def __init__(self, where: ItemSet, context: int, hidden: list[int]) -> None:
        super().__init__()
        self.where = where
        layers = [nn.Linear(m, n) for m, n in pairwise([where.width, *hidden])]
        self.layers = nn.ModuleList(layers)
        self.context = nn.Linear(context, hidden[0]) if context else None
        for layer in layers:  # or the pooled features would hardly differ between observations
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")

    def forward(self, obs: Tensor, context: Tensor | None) -> Tensor:
        """[most, B, features]."""
        first, *others = cast(Iterable[nn.Linear], self.layers)
        items, present = self.where.items(obs).transpose(0, 1), self.where.present(obs).T
        shift = first.bias + self.context(context) if self.context else first.bias
        x = _product(items, first.weight) + shift
        for layer in others:
            x = _product(x.relu(), layer.weight) + layer.bias
        return (x * present[:, :, None]).relu()


def _product(items: Tensor, weight: Tensor) -> Tensor:
    """With the items first and never flattened, the engine keeps one layout, and takes half the time."""
    return torch.bmm(items, weight.T.expand(items.shape[0], -1, -1))


class SetEncoder(nn.Module):
    """To `features` numbers: the ordinary ones, and each set's size and its mean and largest features."""

    def __init__(self, spec: Spec, config: AgentConfig) -> None:
        super().__init__()
        edges = [0, *(edge for each in spec.sets for edge in (each.start, each.end)), spec.obs_size]
        self.ordinary = [slice(a, b) for a, b in zip(edges[::2], edges[1::2], strict=True) if a < b]
        context = len(SetLayout(spec).ordinary)
        self.cnn = None
        if spec.image_shape:
            self.cnn = CNN(replace(spec, obs_shape=(context,), sets=(), picks=None), config)
            context = self.cnn.features
        self.sets = nn.ModuleList(ItemNetwork(each, context, config.item_hidden) for each in spec.sets)
        self.spec, self.item_size = spec, config.item_hidden[-1]
        self.features = context + len(spec.sets) * (2 * self.item_size + 1)

    def forward(self, obs: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Those features, and for each set its items' own."""
        context = torch.cat([obs[:, span] for span in self.ordinary], dim=1) if self.ordinary else None
        if self.cnn:
            context = self.cnn(context)
        items = [network(obs, context) for network in self.sets]
        pooled = [] if context is None else [context]
        for where, features in zip(self.spec.sets, items, strict=True):
            count = where.present(obs).float().sum(dim=1, keepdim=True)
            mean = features.sum(dim=0) / count.clamp(min=1)
            pooled += [mean, features.amax(dim=0), (count + 1).log() - USUAL_LOG_COUNT]
        return torch.cat(pooled, dim=1), items


class SetNetwork(nn.Module):
    """A `SetEncoder` in front of a network's observation input."""

    def __init__(self, encoder: SetEncoder, head: nn.Module) -> None:
        super().__init__()
        self.encoder, self.head = encoder, head

    def forward(self, obs: Tensor, *action: Tensor) -> Tensor:
        return self.head(self.encoder(obs)[0], *action)


class PointerNetwork(SetNetwork):
    """The head's outputs begin with a query. An item's score is its product with the item's features.

    Those scores go in among the head's other outputs, at `choices_at`.
    """

    def __init__(self, encoder: SetEncoder, head: nn.Module, choices_at: int) -> None:
        super().__init__(encoder, head)
        self.choices_at = choices_at

    def forward(self, obs: Tensor, *action: Tensor) -> Tensor:
        spec, size = self.encoder.spec, self.encoder.item_size
        assert spec.picks is not None
        pooled, items = self.encoder(obs)
        outputs, picked = self.head(pooled, *action), spec.sets[spec.picks]
        scores = (items[spec.picks] * outputs[:, :size]).sum(dim=2).T

        # An absent item gets the mean of the real choices, so that padding cannot move a mean over all.
        present, at, others = picked.present(obs), size + self.choices_at, spec.mask_size - picked.most
        total, count = scores.sum(dim=1, keepdim=True), present.float().sum(dim=1, keepdim=True)
        if others:
            total = total + outputs[:, at : at + others].sum(dim=1, keepdim=True)
        else:  # an empty list needs a value too, and its query is free to give it
            total = torch.where(count > 0, total, outputs[:, :1])
        scores = torch.where(present, scores, total / (count + others).clamp(min=1))
        parts = (outputs[:, size:at], scores, outputs[:, at:])
        return torch.cat([part for part in parts if part.shape[1]], dim=1)
