"""Remembers what Hydra makes of the shipped files, which would otherwise take a fifth of the suite's time.

A search path with any other folder is composed afresh, and so is everything in a subprocess.
"""

import pickle
from functools import cache

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import ConfigRepository
from hydra.core.config_store import ConfigStore
from omegaconf import base

from rltrain.config.arguments import CONF

SHIPPED = ["hydra.conf", str(CONF), ""]  # the last is the ConfigStore


def remembered(method, repository_of, key_of):
    results = {}  # pickled: Hydra changes what it is given, and unpickling is quicker than its deep copy

    def call(self, **arguments):
        if [source.path for source in repository_of(self, arguments).get_sources()] != SHIPPED:
            return method(self, **arguments)
        if (key := key_of(arguments)) not in results:
            results[key] = pickle.dumps(method(self, **arguments))
        return pickle.loads(results[key])

    return call


def install():
    ConfigRepository.load_config = remembered(
        ConfigRepository.load_config, lambda self, _: self, lambda given: given["config_path"]
    )
    ConfigLoaderImpl._compose_config_from_defaults_list = remembered(
        ConfigLoaderImpl._compose_config_from_defaults_list,
        lambda _, given: given["repo"],
        lambda given: tuple((each.config_path, each.package) for each in given["defaults"]),
    )
    ConfigStore.__deepcopy__ = lambda self, memo: self  # each load copies the store, and only reads it
    base.parse = cache(base.parse)
