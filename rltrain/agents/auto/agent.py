"""One configuration for any task: soft actor-critic with categorical critics, in units that it measures."""

import numpy as np
import torch
from torch import Tensor, nn

from rltrain.agents.auto.calibration import Calibrated
from rltrain.agents.auto.config import AutoConfig
from rltrain.agents.auto.deadline import COLUMNS
from rltrain.agents.auto.tail import Tail
from rltrain.base.errors import ConfigError
from rltrain.base.spec import Array, Batch, Metrics, Progress, Spec
from rltrain.buffers import Buffer
from rltrain.config.abilities import ABILITIES
from rltrain.config.schema import Config
from rltrain.networks import make_network
from rltrain.networks.adam import Adam
from rltrain.networks.categorical import LARGEST_VALUE, CategoricalCritic, Situation, Support
from rltrain.networks.cnn import Encoder, ImageNetwork
from rltrain.networks.distributions import Actions, ActorOutput
from rltrain.networks.flat import flatten, frozen_copy, soft_update
from rltrain.networks.memory import make_memory
from rltrain.networks.policy import Policy

SHIFTS_SHRINK = 20_000, 50_000  # between these env steps, to one pixel; with none it learns images by heart
TAIL_LR = 3e-3
TAIL_SCALE = 3.0  # a cost from the tail above it pulls the actor no harder


class Auto(Calibrated):
    actions, features = ABILITIES["auto"]
    config_class = AutoConfig

    def __init__(self, spec: Spec, config: AutoConfig, rng: np.random.Generator) -> None:
        super().__init__(spec, config := config.for_spec(spec), rng)
        self.space = Actions(spec)
        self.support = Support(config.atoms, config.curvature)
        self.memory, seen = make_memory(spec, config)
        self.encoder, self._steps_seen = None, 0
        if seen.image_shape and config.encoder_size and config.network is None and not seen.sets:
            self.encoder = Encoder(spec, config, config.encoder_size)
            seen = self.encoder.features
        self.normalizer.stretches_pixels = bool(spec.image_shape and config.encoder_size)
        self.actor = make_network(seen, config, self.space.outputs, choices_at=self.space.continuous)
        # For choices one will do: the actor picks and the critic values, as in double Q-learning.
        critics = config.critics if self.space.continuous else 1
        self._time_columns = COLUMNS if self.deadline else 0
        inputs = self.space.continuous + self._time_columns
        self.critics = nn.ModuleList(
            CategoricalCritic(seen, config, inputs, self.support, config.choice_smoothing)
            for _ in range(critics)
        )
        self.target_critics = frozen_copy(self.critics)
        # The critics' loss trains a memory or an encoder, and the actor only reads it. The policy holds it
        # too, so its weights lie between theirs.
        if self.encoder:
            valuing = nn.ModuleList([self.critics, self.encoder])
            flatten(nn.ModuleList([valuing, self.actor]))
        else:
            valuing = nn.ModuleList([self.memory, self.critics]) if self.memory else self.critics
            flatten(nn.ModuleList([self.actor, valuing]))
        decay = config.weight_decay or 0
        self.actor_optimizer = Adam(self.actor, config.actor_lr, config.max_grad_norm, decay)
        self.critic_optimizer = Adam(valuing, config.critic_lr or 0, config.max_grad_norm, decay)
        self.temperature_optimizer = Adam(self.log_temperature, config.temperature_lr)
        if config.tail_hidden is not None:
            self.tail = Tail(seen, config, config.tail_hidden, inputs)
            self.tail_optimizer = Adam(self.tail.network, TAIL_LR)

    @classmethod
    def check(cls, spec: Spec, config: Config) -> None:
        super().check(spec, config)
        if getattr(config.agent, "centre_on_best", None) and not spec.discrete:
            raise ConfigError("agent.centre_on_best=true needs actions that have no continuous part.")

    def policy(self) -> Policy:
        network = ImageNetwork(self.encoder, self.actor) if self.encoder else self.actor
        policy = self.space.policy(self.normalizer, network)
        policy.memory = self.memory
        return policy

    def on_cycle(self, buffer: Buffer, progress: Progress) -> None:
        super().on_cycle(buffer, progress)
        self._steps_seen = progress.env_steps
        self.normalizer.keeps_stretch = self.updates > 0

    def draw_noise(self, *updates: int) -> Array:
        """For the next observations, then for the current ones: the actions' noise, and any image's shift."""
        rows = (*updates, 2, self.config.batch_size)
        noise = self.rng.standard_normal((*rows, max(self.space.continuous, 1)), np.float32)
        if not self.encoder:
            return noise
        # Shifts stand in for images not yet seen, but blur where things are in a fixed scene.
        widest = self.encoder.reach
        reach = round(np.interp(self._steps_seen, SHIFTS_SHRINK, (widest, min(widest, 1))))
        shifts = self.rng.integers(-reach, reach, (*rows, 2), endpoint=True)
        return np.concatenate([noise, shifts], axis=-1, dtype=np.float32)

    def update(self, batch: Batch[Tensor]) -> tuple[Metrics, Tensor]:
        assert batch.noise is not None
        state, next_state = self.situations(batch)
        noise = batch.noise[..., :-2] if self.encoder else batch.noise
        with torch.no_grad():
            next_value = self.value_of(next_state, noise[0], batch.next_mask)
            reward = batch.reward - self.scaled(self.reward_offset.within(batch, self.config.gamma))
            target = reward + batch.discount**self.discount_power * next_value
        detached = state._replace(obs=state.obs.detach())  # only the critics train a memory or an encoder
        if self.tail and self._has_penalties:
            loss = self.tail.loss(detached, *self.space.split(batch.action), target, batch.weight)
            self.tail_optimizer.minimize(loss)
            soft_update(self.tail.target, self.tail.network, self.config.tau)
            target = target.clamp(min=-LARGEST_VALUE)
        metrics, td_error = self.fit_critics(state, batch.action, target, batch.weight)
        if self.updates % self.config.actor_every == 0:
            metrics |= self.fit_actor(detached, noise[1], batch.mask)
        soft_update(self.target_critics, self.critics, self.config.tau)
        return metrics, td_error

    def value_of(self, state: Situation, noise: Tensor, mask: Tensor | None) -> Tensor:
        """What the target networks expect of the actor from here."""
        action = self.space.sample(self.actor(state.obs), noise, mask)
        values = self.values(self.target_critics, state, action) + self.entropy_bonus(action)
        # Where an episode can end, overrating an action is fatal. Elsewhere caution only slows learning.
        value = values.mean(dim=0).lerp(values.amin(dim=0), self.config.pessimism * self.terminates)
        if self.space.choices:  # beyond the last atom only the unbounded advantages could follow
            value = value.clamp(-LARGEST_VALUE, LARGEST_VALUE)
        if self.tail and self._has_penalties:
            value = value - self.tail.cost(self.tail.target, state, action.continuous, action.chosen)
        return value

    def situations(self, batch: Batch[Tensor]) -> tuple[Situation, Situation]:
        obs, next_obs = self.seen(batch)
        if self.deadline is None or batch.age is None or batch.next_age is None:
            return self.untimed(obs), self.untimed(next_obs)
        return (
            Situation(obs, self.deadline.time_to_learn_from(batch.age)),
            Situation(next_obs, self.deadline.time(batch.next_age)),
        )

    def untimed(self, obs: Tensor) -> Situation:
        return Situation(obs, obs.new_zeros(len(obs), self._time_columns))

    def seen(self, batch: Batch[Tensor]) -> tuple[Tensor, Tensor]:
        """What the networks take for `obs` and for `next_obs`."""
        if self.encoder:
            assert batch.noise is not None
            next_shifts, shifts = batch.noise[..., -2:]
            features = self.encoder(self.normalizer(batch.obs), shifts)
            with torch.no_grad():
                return features, self.encoder(self.normalizer(batch.next_obs), next_shifts)
        if not self.memory:
            return self.normalizer(batch.obs), self.normalizer(batch.next_obs)
        assert batch.states is not None and batch.places is not None and batch.last_action is not None
        features = self.memory.unroll(self.normalizer(batch.history), batch.states, self.config.memory_steps)
        with torch.no_grad():
            state = self.memory.state_after(features[batch.places[1]], batch.last_action)
            next_features = self.memory(self.normalizer(batch.next_obs), state)
        return features[batch.places[0]], next_features

    def values(self, critics: nn.ModuleList, state: Situation, action: ActorOutput) -> Tensor:
        """Each critic's value [critics, B] of the actor's action."""
        outputs, chosen = [critic(state, action.continuous) for critic in critics], action.chosen
        if self.config.centre_on_best:  # then there is one critic, and only targets call this
            chosen = chosen - self.space.best(outputs[0].advantages)
        return torch.stack([output.q(chosen) for output in outputs])

    def entropy_bonus(self, action: ActorOutput) -> Tensor:
        """For its continuous part."""
        return -self.log_temperature[0][0].detach().exp() * action.log_density

    def split(self, state: Situation, action: Tensor) -> tuple[Tensor, Tensor]:
        """Actions as the critics take them: the continuous part, and a weight for each choice."""
        continuous, chosen = self.space.split(action)
        if self.config.centre_on_best:
            # So the atoms hold the best action's value. The target picks it: the online critic's maximum
            # would add its jitter to every value.
            with torch.no_grad():
                chosen = chosen - self.space.best(self.target_critics[0](state, continuous).advantages)
        return continuous, chosen

    def fit_critics(
        self, state: Situation, action: Tensor, target: Tensor, weight: Tensor
    ) -> tuple[Metrics, Tensor]:
        continuous, chosen = self.split(state, action)
        outputs = [critic(state, continuous) for critic in self.critics]
        loss = torch.stack([output.loss(self.support, chosen, target, weight) for output in outputs]).sum()
        self.critic_optimizer.minimize(loss)
        q = torch.stack([output.q(chosen) for output in outputs]).detach().mean(dim=0)
        return {"loss/critic": loss.detach(), "train/q": q.mean() + self.base_value}, target - q

    def fit_actor(self, state: Situation, noise: Tensor, mask: Tensor | None) -> Metrics:
        config, space, log_temperature = self.config, self.space, self.log_temperature[0]
        action = space.sample(self.actor(state.obs), noise, mask)
        loss = surplus = torch.zeros((), device=noise.device)
        metrics: Metrics = {}
        if space.continuous:
            entropy = -action.log_density.detach().mean()
            value = self.values(self.critics, state, action).mean(dim=0)
            if self.tail and self._has_penalties:
                cost = self.tail.cost(self.tail.network, state, action.continuous, action.chosen)
                value = (value - cost) / (1 + cost.detach() / TAIL_SCALE)  # the best action stays the best
            loss = loss - (value + self.entropy_bonus(action)).mean()
            surplus = surplus + log_temperature[0] * (entropy - config.target_entropy * space.continuous)
            metrics |= {"train/entropy": entropy, "train/temperature": log_temperature[0].detach().exp()}
        if space.choices:
            # Imitating the critics' softmax keeps its gradient even where the actor is sure and wrong.
            with torch.no_grad():  # the targets' advantages jitter less
                each = [critic(state, action.continuous).advantages for critic in self.target_critics]
                advantages = torch.stack(each).mean(dim=0)
                if self.tail and self._has_penalties:
                    advantages = advantages - self.tail.cost_of_each(state, action.continuous, action.chosen)
                goal = space.log_softmax(advantages / log_temperature[1].exp(), mask)
            entropy = space.cross_entropy(goal, goal).mean()
            loss = loss + space.cross_entropy(goal, action.log_chances).mean()
            wanted = (config.choice_entropy or 0) * space.most_entropy(mask)
            surplus = surplus + log_temperature[1] * (entropy - wanted)
            metrics |= {"train/choice_entropy": entropy}
        self.actor_optimizer.minimize(loss)
        self.temperature_optimizer.minimize(surplus)
        return metrics | {"loss/actor": loss.detach()}

    def q_value(self, obs: Tensor, action: Tensor) -> Tensor:
        seen = obs if self.memory else self.normalizer(obs)
        state = self.untimed(self.encoder(seen) if self.encoder else seen)
        continuous, chosen = self.split(state, action)
        value = torch.stack([critic(state, continuous).q(chosen) for critic in self.critics]).mean(dim=0)
        if self.tail:
            value = value - self.tail.cost(self.tail.network, state, *self.space.split(action))
        return value + self.base_value
