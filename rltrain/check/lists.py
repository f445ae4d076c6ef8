"""Signs that a Box in the observation is a list of items, or that the action picks from one."""

from collections.abc import Iterator

import numpy as np
from gymnasium import spaces

from rltrain.base.spec import Array
from rltrain.check.survey import Survey
from rltrain.vecenv.codecs.codec import Codec
from rltrain.vecenv.codecs.members import MembersCodec
from rltrain.vecenv.codecs.spaces import name_of

FEWEST_ROWS = 4
OTHER_CHOICES = 2  # beyond one for each row, such as waiting


def hints(codec: Codec, survey: Survey) -> Iterator[tuple[str, str]]:
    """Messages, each with the key to try."""
    frames: Array = np.array([each.obs for each in survey.opening]).reshape(-1, codec.shared.obs_size)
    if isinstance(codec, MembersCodec):
        first = codec.each[0]
        codec, frames = first.codec, frames[:, first.columns]
    choices = codec.shared.choices[0] if len(codec.shared.choices) == 1 and codec.config.picks is None else 0
    for vector, columns in zip(codec.observations.vectors, codec.features().values(), strict=True):
        if not _has_like_rows(vector.leaf):
            continue
        name, count = name_of(vector.path), vector.leaf.shape[0]
        as_input = f"env.sets=[{','.join([*codec.config.sets, name])}]"
        if count <= choices <= count + OTHER_CHOICES:
            yield (
                f"{name} looks like a list of {count:,} items. If choice i of the action takes row i, try "
                f"env.picks={name}. If not, and the rows' order means nothing, try {as_input}.",
                f"env.picks={name}",
            )
        elif _is_padded(frames[:, columns].reshape(len(frames), count, -1)):
            yield (
                f"{name} looks like a list, padded with zeros. If the rows' order means nothing, "
                f"try {as_input}.",
                as_input,
            )


def _has_like_rows(leaf: spaces.Space) -> bool:
    if not isinstance(leaf, spaces.Box) or len(leaf.shape) != 2 or leaf.shape[0] < FEWEST_ROWS:
        return False
    return bool((leaf.low == leaf.low[0]).all() and (leaf.high == leaf.high[0]).all())


def _is_padded(tables: Array) -> bool:
    """Whether some have rows of zeros, and never before another row."""
    is_used = np.asarray(tables.any(axis=2))
    return bool(is_used.any() and not is_used.all() and (is_used[:, :-1] >= is_used[:, 1:]).all())
