"""Which columns of an observation hold the same feature, and which hold only padding."""

import numpy as np

from rltrain.base.spec import Array, Spec


class SetLayout:
    """The features are the ordinary columns, and then one row of each set. Their number is fixed."""

    def __init__(self, spec: Spec) -> None:
        self.sets = spec.sets
        self.flag = np.full(spec.obs_size, -1)  # for each of an item's columns, that of its flag
        for each in self.sets:
            flags = np.arange(each.start + each.width, each.end, each.width + 1)
            self.flag[each.start : each.end] = flags.repeat(each.width + 1)
        self.ordinary = np.flatnonzero(self.flag < 0)
        rows = [np.arange(each.start, each.start + each.width + 1) for each in self.sets]
        self.first = np.concatenate([self.ordinary, *rows])  # for each feature, its first column
        self.feature = np.zeros(spec.obs_size, np.int64)  # for each column
        self.feature[self.first] = np.arange(len(self.first))
        for each, row in zip(self.sets, rows, strict=True):
            self.feature[each.start : each.end] = np.tile(self.feature[row], each.most)

    def is_real(self, obs: Array) -> Array:
        """False in each column of an absent item."""
        return np.asarray((self.flag < 0) | (obs[..., self.flag] != 0))

    def split(self, obs: Array) -> list[Array]:
        """The ordinary columns of these observations, and for each set a row for every item in them."""
        return [obs[:, self.ordinary], *(each.items(obs)[each.present(obs)] for each in self.sets)]

    def lengths(self, obs: Array) -> Array:
        """[B, sets]: how many items are present."""
        return np.column_stack([each.present(obs).sum(axis=1) for each in self.sets])

    def summary(self, obs: Array) -> Array:
        """With each set's mean item in its place."""
        means = [
            each.items(obs).sum(axis=1) / each.present(obs).sum(axis=1, keepdims=True).clip(min=1)
            for each in self.sets
        ]
        return np.concatenate([obs[:, self.ordinary], *means], axis=1)
