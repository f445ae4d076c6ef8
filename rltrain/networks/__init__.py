"""The networks that agents are made of."""

from torch import nn

from rltrain.base.errors import ConfigError
from rltrain.base.spec import Spec
from rltrain.config.schema import AgentConfig
from rltrain.networks.cnn import CNN, ImageNetwork
from rltrain.networks.mlp import MLP, SplitMLP
from rltrain.networks.own import own_network
from rltrain.networks.sets import PointerNetwork, SetEncoder, SetNetwork


def make_network(
    spec: Spec,
    config: AgentConfig,
    outputs: int,
    *,
    action_size: int = 0,
    choices_at: int | None = None,
    hidden: list[int] | None = None,
    split: bool = False,
    he: bool = False,
    last_bound: float = 3e-3,
) -> nn.Module:
    """A network from normalised observations, and from actions if `action_size`, to `outputs` numbers.

    Its last layer starts within `last_bound` of zero; `he` gives the others He's initialisation.
    `hidden` replaces the config's widths. If there is an output for each choice, `choices_at` is the first's
    place: with `spec.picks`, an item's own features give it.
    """
    if config.network is not None:
        return own_network(config.network, spec, action_size, outputs)
    if hidden is not None:
        config = config.model_copy(update={"hidden": hidden})
    if split and not config.hidden:
        raise ConfigError("agent.critic_input=split needs at least one layer in agent.hidden.")
    cnn = CNN(spec, config) if spec.image_shape and not spec.sets else None
    encoder = SetEncoder(spec, config) if spec.sets else None
    inputs = front.features if (front := encoder or cnn) else spec.obs_size
    if spec.picks is None:
        choices_at = None
    elif choices_at is not None:  # a query takes the place of the items' outputs
        outputs += config.item_hidden[-1] - spec.sets[spec.picks].most
    network: nn.Module
    if split:
        network = SplitMLP(inputs, action_size, outputs, config)
    else:
        network = MLP(inputs + action_size, config.hidden, outputs, config)
    if cnn:
        network = ImageNetwork(cnn, network)
    elif encoder and choices_at is not None:
        network = PointerNetwork(encoder, network, choices_at)
    elif encoder:
        network = SetNetwork(encoder, network)
    *layers, last = (layer for layer in network.modules() if isinstance(layer, nn.Linear | nn.Conv2d))
    if he:
        for layer in layers:
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
            nn.init.zeros_(layer.get_parameter("bias"))
    for param in last.parameters():
        nn.init.uniform_(param, -last_bound, last_bound)
    return network
