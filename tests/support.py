"""What many tests need."""

import numpy as np
import torch

from rltrain import registry
from rltrain.config import compose
from rltrain.config.arguments import parse


def config_of(*overrides):
    arguments = parse([word for text in overrides for word in text.split()])
    return compose.to_config(compose.compose(arguments), arguments)


def parts_of(*overrides, env=None):
    return registry.build(config_of(*overrides), env)


def assert_same(a, b, where="state"):
    """Bit for bit, through nested dicts and lists."""
    if isinstance(a, dict):
        assert a.keys() == b.keys(), where
        for key in a:
            assert_same(a[key], b[key], f"{where}.{key}")
    elif isinstance(a, list | tuple):
        assert len(a) == len(b), where
        for i, pair in enumerate(zip(a, b, strict=True)):
            assert_same(*pair, f"{where}[{i}]")
    elif isinstance(a, torch.Tensor | np.ndarray):
        np.testing.assert_array_equal(np.asarray(a), np.asarray(b), err_msg=where, strict=True)
    else:
        assert a == b, where
