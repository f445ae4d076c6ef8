"""What the registry builds, and the loop runs."""

from dataclasses import dataclass

from rltrain.agents import Agent
from rltrain.base.spec import Spec
from rltrain.buffers import Buffer
from rltrain.config.schema import Config
from rltrain.engine.learner import Engine
from rltrain.networks.policy import Policy
from rltrain.noise import Noise
from rltrain.training.collector import Collector
from rltrain.training.evaluation import Evaluator
from rltrain.vecenv.codecs.spaces import Description


@dataclass
class Parts:
    config: Config
    spec: Spec
    spaces: Description
    agent: Agent
    policy: Policy
    buffer: Buffer
    noise: Noise
    collector: Collector
    evaluator: Evaluator
    learner: Engine
    engine: str
    engine_reason: str

    def close(self) -> None:
        self.learner.close()
        self.collector.envs.close()
        self.evaluator.close()
