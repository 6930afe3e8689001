"""Tiny environments that the tests share."""

import copy

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

from tfagents_lite.runtime import quiet

UNIT = spaces.Box(-1, 1, (2,))
# For numbers worked by hand, and weights set by position.
RAW = {"normalize_observations": False, "normalize_rewards": False}


class Sampled(gym.Env):
    """Random observations from any space. Refuses actions outside the space or the mask."""

    def __init__(self, observation_space, action_space, masks=None, lengths=(1, 9)):
        self.inner, self.action_space = copy.deepcopy(observation_space), action_space
        self.observation_space, self.masks, self.lengths = observation_space, masks, lengths
        if masks == "observation":
            entries = {"seen": observation_space, "action_mask": mask_space(action_space)}
            self.observation_space = spaces.Dict(entries)
        if masks == "method":
            self.action_masks = lambda: flat_mask(self.action_space, self.legal)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.inner.seed(int(self.np_random.integers(2**31)))
        self.left = self.np_random.integers(*self.lengths)
        return self._observe()

    def _observe(self):
        self.legal = draw_mask(self.action_space, self.np_random) if self.masks else None
        seen = self.inner.sample()
        if self.masks == "observation":
            return {"seen": seen, "action_mask": flat_mask(self.action_space, self.legal)}, {}
        return seen, {"action_mask": self.legal} if self.masks == "info" else {}

    def step(self, action):
        assert self.action_space.contains(action), action
        assert is_legal(self.action_space, action, self.legal), (action, self.legal)
        self.left -= 1
        terminated = self.left == 0 and self.np_random.random() < 0.5
        observation, info = self._observe()
        return observation, self.np_random.normal(), terminated, self.left == 0, info


def draw_mask(space, rng):
    """A mask in the form that `space.sample(mask=)` takes."""
    if isinstance(space, spaces.Dict):
        return {key: draw_mask(child, rng) for key, child in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(draw_mask(child, rng) for child in space)
    if isinstance(space, spaces.MultiBinary):
        return rng.integers(3, size=space.shape).astype(np.int8)
    if isinstance(space, spaces.Box):
        return None

    def for_sizes(sizes):
        if np.ndim(sizes):
            return tuple(map(for_sizes, sizes))
        return np.int8((rng.random(sizes) < 0.4) | (np.arange(sizes) == rng.integers(sizes)))

    return for_sizes(space.n if isinstance(space, spaces.Discrete) else space.nvec)


def mask_space(space):
    return spaces.MultiBinary(len(flat_mask(space, draw_mask(space, np.random.default_rng()))) or 1)


def _components(space, mask, action=None):
    """Yields each component's mask and, if an action is given, its choice from 0."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key in sorted(space) if isinstance(space, spaces.Dict) else range(len(space)):
            yield from _components(space[key], mask[key], None if action is None else action[key])
    elif isinstance(space, spaces.MultiBinary):
        for at in np.ndindex(space.shape):
            yield np.array([mask[at] != 1, mask[at] != 0]), None if action is None else action[at]
    elif not isinstance(space, spaces.Box):
        for at in np.ndindex(space.shape):
            own = mask
            for i in at:
                own = own[i]
            yield own, None if action is None else np.asarray(action - space.start)[at]


def flat_mask(space, mask):
    return np.concatenate([np.zeros(0, bool), *(m > 0 for m, _ in _components(space, mask))])


def is_legal(space, action, mask):
    return mask is None or all(own[choice] for own, choice in _components(space, mask, action))


class Quiz(gym.Env):
    """One step: `ask(rng)` gives an observation and a function that pays for the action."""

    def __init__(self, observation_space, action_space, ask):
        self.observation_space, self.action_space, self.ask = observation_space, action_space, ask

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen, self.pay = self.ask(self.np_random)
        return self.seen, {}

    def step(self, action):
        return self.seen, float(self.pay(action)), True, False, {}


class Counter(gym.Env):
    """Observes its step number. Episodes take `lengths` in turn, and pay 1, 2, 3 and so on."""

    observation_space = spaces.Box(0, np.inf, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, lengths=(3,), truncates=False, features=1):
        self.lengths, self.truncates, self.episode = lengths, truncates, -1
        self.observation_space = spaces.Box(0, np.inf, (features,))

    def reset(self, *, seed=None, options=None):
        self.time, self.episode = 0, self.episode + 1
        return np.zeros(self.observation_space.shape, np.float32), {}

    def step(self, action):
        self.time += 1
        over = self.time == self.lengths[self.episode % len(self.lengths)]
        seen = np.full(self.observation_space.shape, self.time, np.float32)
        return seen, self.time, over and not self.truncates, over and self.truncates, {}


class ThreeMoves(AECEnv):
    """A, B and A move, and A wins. Each observes the number of moves so far."""

    metadata = {"name": "three_moves"}  # noqa: RUF012
    possible_agents = ("a", "b")

    def observation_space(self, agent):
        return spaces.Discrete(4)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.moves = ["a", "b"], "a", 0
        self.rewards, self._cumulative_rewards = {"a": 0, "b": 0}, {"a": 0, "b": 0}
        self.terminations, self.truncations = ({"a": False, "b": False} for _ in range(2))
        self.infos = {"a": {}, "b": {}}

    def observe(self, agent):
        return self.moves

    def step(self, action):
        if self.terminations[self.agent_selection]:
            return self._was_dead_step(action)
        self.moves += 1
        self.agent_selection = "ab"[self.moves % 2]
        if self.moves == 3:
            self.rewards, self.terminations = {"a": 1, "b": -1}, {"a": True, "b": True}
            self._accumulate_rewards()


class Party(ParallelEnv):
    """Each player is paid for repeating the number it sees. "late" joins after a step, "early"
    leaves after two, and "host" has spaces of its own and stays for all four."""

    metadata = {"name": "party"}  # noqa: RUF012
    possible_agents = ("early", "late", "host")
    state_space = spaces.Box(0, 4, (1,))

    def observation_space(self, agent):
        return spaces.Discrete(3 if agent == "host" else 2)

    action_space = observation_space

    def state(self):
        return np.array([self.time], np.float32)

    def _deal(self, agents):
        self.seen = {a: int(self.rng.integers(self.action_space(a).n)) for a in agents}
        return dict(self.seen)

    def reset(self, seed=None, options=None):
        self.rng, self.time, self.agents = np.random.default_rng(seed), 0, ["early", "host"]
        return self._deal(self.agents), {}

    def step(self, actions):
        assert set(actions) == set(self.agents)
        self.time += 1
        rewards = {a: float(actions[a] == self.seen[a]) for a in actions}
        present = self.agents + ["late"] * (self.time == 1)
        over = {a: self.time == (2 if a == "early" else 4) for a in present}
        self.agents = [a for a in present if not over[a]]
        return self._deal(present), rewards, over, dict.fromkeys(present, False), {}


def spaces_of(env):
    env = gym.make(env) if isinstance(env, str) else env()
    return env.observation_space, env.action_space


def same_weights(first, second):
    pairs = zip(first.get_weights(), second.get_weights(), strict=True)
    return all(np.array_equal(a, b) for a, b in pairs)


def inputs_of(agent, observations, memory=None, restart=None):
    """What an algorithm's networks are called on."""
    from tfagents_lite.networks.inputs import Inputs
    from tfagents_lite.runtime.seeding import SeedStream

    tf = quiet.tensorflow()
    frames = agent.interface.frames(observations, None)
    if memory is None:
        memory = np.zeros((len(frames.illegal), agent.policy.policy_spec.memory_size), np.float32)
    frames = frames._replace(memory=memory).map(tf.constant)
    return Inputs(frames, agent.agent_core.preprocessor, SeedStream(), restart=restart)
