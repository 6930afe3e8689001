"""The policies of a run: those that learn, and those that are frozen, random or scripted."""

import copy
from typing import Any

from tfagents_lite.agents.agent import Agent
from tfagents_lite.collectors.policy_mapping import PolicyFor, map_players, resolve_policies
from tfagents_lite.collectors.pool import RunnerPool
from tfagents_lite.errors import UserError
from tfagents_lite.policies.policy import NetworkPolicy, RandomPolicy
from tfagents_lite.training import stored_agents
from tfagents_lite.training.self_play import OpponentPool
from tfagents_lite.training.settings import SelfPlay
from tfagents_lite.user_warnings import warn_once


class PolicySet:
    """A run's policies by name, and which player each controls. It keeps the runners in step."""

    def __init__(
        self,
        given: dict[str, Any],
        policy_for: PolicyFor,
        self_play: SelfPlay | None,
        runners: RunnerPool,
    ) -> None:
        self._runners = runners
        self.given: dict[str, Any] = {}
        self.agents: dict[str, Agent] = {}
        self.mapping = map_players(runners.env_spec, list(given), policy_for)
        self._register(given, self.mapping)
        runners.matchups = [[self.mapping]]
        self.pool = None
        if self_play:
            if len(given) > 1:
                raise UserError("self_play takes one agent. Add other opponents from a callback.")
            self.pool = OpponentPool(self_play, *next(iter(self.agents.items())), runners)

    def _register(self, given: dict[str, Any], mapping: list[str]) -> None:
        agents = self.agents | {name: a for name, a in given.items() if isinstance(a, Agent)}
        if len(set(map(id, agents.values()))) < len(agents):
            raise UserError("One agent has two names. To share it, let policy_for give one name.")
        policies = resolve_policies(self.given | given, self._runners.env_spec, [mapping])
        for name in given:
            if name in agents:
                self._warn_of_unread_state(agents[name])
            policies[name].refresh()
            self._runners.add_policy(
                name, policies[name], records=name in agents, frozen=name not in agents
            )
        self.given = self.given | given
        self.agents = agents

    def _warn_of_unread_state(self, agent: Agent) -> None:
        info = self._runners.env_spec
        is_unread = info.state_space is not None and not agent.interface.central
        if is_unread and agent.agent_core.built.mixed_slots:
            warn_once(
                f"{info.name} has a state(), but the mixer reads the observations. Give the agent "
                "state_space=env.state_space."
            )

    def add(self, name: str, item: Any, policy_for: PolicyFor) -> None:
        if not isinstance(name, str) or not name or name in self._runners.policies:
            raise UserError(f"A new policy needs a new name, but {name!r} is empty or taken.")
        if bool(self.pool) == bool(policy_for):
            raise UserError("add_policy needs policy_for, except in self-play, which takes none.")
        if self.pool:
            self._register({name: item}, [name] * len(self.mapping))
            self.pool.add_opponent(name)
        else:
            mapping = map_players(self._runners.env_spec, [*self.given, name], policy_for)
            self._register({name: item}, mapping)
            self.mapping = mapping
            self._runners.matchups = [[mapping]]

    def state(self) -> dict[str, Any]:
        """Returns the policies for a checkpoint, without replay buffers and unfinished rollouts."""
        frozen: dict[str, Any] = {}
        for name in [name for name in self.given if name not in self.agents]:
            policy = self._runners.policies[name]
            kind = "random" if isinstance(policy, RandomPolicy) else "scripted"
            frozen[name] = (
                stored_agents.frozen_policy_state(policy)
                if isinstance(policy, NetworkPolicy)
                else kind
            )
        return {
            "agents": {name: agent.state() for name, agent in self.agents.items()},
            "frozen": frozen,
            "names": list(self.given),
            "lineup": self.mapping,
            "pool": self.pool and self.pool.state(),
        }

    def differences(self, tree: dict[str, Any]) -> list[str]:
        stored = tree["agents"]
        found = [f"the run has no policy {n!r}" for n in self.given if n not in tree["names"]]
        for name in self.given.keys() & tree["names"]:
            if (name in stored) != (name in self.agents):
                found.append(f"the policy {name!r} learns in one and not in the other")
            elif name in stored:
                agent_core = self.agents[name].agent_core
                of_agent = stored_agents.agent_differences(stored[name]["description"], agent_core)
                found += [f"for {name!r}, {text}" if name else text for text in of_agent]
        return found

    def restore(self, tree: dict[str, Any]) -> None:
        """Policies that a callback added are rebuilt, with the first agent's code."""
        added: dict[str, Any] = {}
        for name in tree["names"]:
            state = tree["frozen"].get(name)
            if name in tree["agents"] and name not in self.given:
                added[name] = self._rebuild(name, tree["agents"][name]["description"])
            elif isinstance(state, dict) and not self._follows_a_learner(name):
                passed = getattr(self.given.get(name), "source", None)
                known = [passed] if passed else [agent.agent_core for agent in self.agents.values()]
                added[name] = stored_agents.load_frozen_policy(
                    name, state, known, stored_agents.code_of(known[0])
                )
            elif name not in self.given:
                if state == "scripted":
                    raise UserError(f"A script cannot be stored. Pass the policy {name!r} again.")
                added[name] = state
        self.mapping = tree["lineup"]
        self._register(added, self.mapping)
        for name, agent in self.agents.items():
            agent.restore(tree["agents"][name])
        self._runners.matchups = [[self.mapping]]
        if self.pool:
            self.pool.restore(tree["pool"])

    def _rebuild(self, name: str, description: dict[str, Any]) -> Agent:
        first = next(iter(self.agents.values()))
        if description["transforms"] not in ([], first.description()["transforms"]):
            raise UserError(f"Transforms cannot be stored. Pass the policy {name!r} again.")
        code = stored_agents.code_of(first.agent_core) | {
            "transforms": copy.deepcopy(first.transforms)
        }
        return stored_agents.build_agent(name, description, code)

    def _follows_a_learner(self, name: str) -> bool:
        return any(self.given.get(name) is agent.policy for agent in self.agents.values())
