"""What each shipped agent takes. Its class, the refusals and `rltrain list` all read it here."""

from typing import NamedTuple

from rltrain.base.spec import ACTION_KINDS

# What an agent may list in `features`, and how a refusal words it.
FEATURES = {
    "vector": "a vector env",
    "teams": "a team or a PettingZoo env",
    "turns": "a team whose members can be inactive",
    "memory": "agent.memory=gru",
    "goals": "buffer=her",
    "demos": "demos=SOURCE",
    "constraints": "constraints.NAME",
    "sets": "a set of items in the observation",
}


class Abilities(NamedTuple):
    actions: tuple[str, ...]  # of `ACTION_KINDS`
    features: tuple[str, ...]  # of `FEATURES`


OFF_POLICY = ("vector", "teams", "turns", "sets", "goals", "demos", "constraints")

ABILITIES = {
    "auto": Abilities(ACTION_KINDS, (*OFF_POLICY, "memory")),
    "bc": Abilities(ACTION_KINDS, ("vector", "sets", "demos")),
    "cacla": Abilities(("continuous",), ("vector", "teams", "turns", "sets")),
    "ddpg": Abilities(("continuous",), OFF_POLICY),
    "dqn": Abilities(("discrete", "many-part"), OFF_POLICY),
    "ppo": Abilities(ACTION_KINDS, ("vector", "teams", "sets", "memory", "constraints")),
    "random": Abilities(ACTION_KINDS, ("vector", "teams", "turns", "sets", "constraints")),
    "rule": Abilities(("discrete",), ("teams", "turns")),
    "sac": Abilities(("continuous",), OFF_POLICY),
}
ABILITIES["td3"] = ABILITIES["ddpg"]  # the same class, with other settings
