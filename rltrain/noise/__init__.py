"""How an agent explores."""

from rltrain.config.schema import NoiseConfig
from rltrain.noise.action import GaussianNoise, OUNoise, PinkNoise
from rltrain.noise.base import Noise
from rltrain.noise.bursts import Bursts
from rltrain.noise.epsilon import EpsilonGreedy
from rltrain.noise.parameter import ParameterNoise

__all__ = [
    "Bursts",
    "EpsilonGreedy",
    "GaussianNoise",
    "Noise",
    "NoiseConfig",
    "OUNoise",
    "ParameterNoise",
    "PinkNoise",
]
