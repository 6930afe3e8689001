"""The collect-and-train loop of TF-Agents, run by TF-Agents and by `tfagents_lite.compat`.

The same program runs on both, in turns on one core. An iteration takes a step in CartPole-v1 and
updates DQN on a batch of 64, with one hidden layer of 100. For SAC it is Pendulum-v1, a batch of
256 and two layers of 256.
"""

import importlib
import time
from collections.abc import Callable
from typing import Any

from benchmarks import common

LOOPS = {
    "dqn-steps": "DQN, with a hand-written step and `common.function(agent.train)`",
    "dqn-driver": "DQN, with a driver, and `common.function(agent.train)`",
    "dqn-traced": "DQN, with `common.function` around the driver and the update, and four metrics",
    "sac-traced": "SAC, likewise",
}
TARGET = 2


def _agent(load: Callable[[str], Any], env: Any, is_sac: bool) -> Any:
    import tensorflow as tf

    observation, action = env.observation_spec(), env.action_spec()
    adam = tf.compat.v1.train.AdamOptimizer
    if not is_sac:
        network = load("networks.q_network").QNetwork(observation, action, fc_layer_params=(100,))
        return load("agents").DqnAgent(
            env.time_step_spec(), action, network, adam(1e-3), gamma=0.99
        )
    projection = load("agents.sac.tanh_normal_projection_network").TanhNormalProjectionNetwork
    actor = load("networks.actor_distribution_network").ActorDistributionNetwork(
        observation, action, fc_layer_params=(256, 256), continuous_projection_net=projection
    )
    critic = load("agents.ddpg.critic_network").CriticNetwork(
        (observation, action), joint_fc_layer_params=(256, 256)
    )
    optimizers = [adam(3e-4) for _ in range(3)]
    return load("agents").SacAgent(
        env.time_step_spec(),
        action,
        critic,
        actor,
        *optimizers,
        gamma=0.99,
        target_update_tau=0.005,
    )


def _iteration(library: str, loop: str) -> Callable[[], None]:
    def load(path: str) -> Any:
        return importlib.import_module(f"{library}.{path}")

    is_sac = loop.startswith("sac")
    task = load("environments.suite_gym").load("Pendulum-v1" if is_sac else "CartPole-v1")
    env = load("environments").TFPyEnvironment(task)
    agent = _agent(load, env, is_sac)
    agent.initialize()
    buffer = load("replay_buffers").TFUniformReplayBuffer(agent.collect_data_spec, 1, 100_000)
    function, from_transition = load("utils.common").function, load("trajectories").from_transition

    def step() -> None:
        time_step = env.current_time_step()
        action_step = agent.collect_policy.action(time_step)
        buffer.add_batch(from_transition(time_step, action_step, env.step(action_step.action)))

    for _ in range(20):
        step()
    iterator = iter(buffer.as_dataset(256 if is_sac else 64, 2, num_parallel_calls=3).prefetch(3))
    agent.train = function(agent.train)
    collect: Callable[[], Any] = step
    make_driver = load("drivers.dynamic_step_driver").DynamicStepDriver

    def update() -> Any:
        return agent.train(next(iterator)[0])

    if loop.endswith("driver"):
        collect = make_driver(env, agent.collect_policy, [buffer.add_batch]).run
    elif loop.endswith("traced"):
        names = "NumberOfEpisodes EnvironmentSteps AverageReturnMetric AverageEpisodeLengthMetric"
        metrics = [getattr(load("metrics.tf_metrics"), name)() for name in names.split()]
        collect = function(make_driver(env, agent.collect_policy, [buffer.add_batch, *metrics]).run)
        update = function(update)

    def iteration() -> None:
        collect()
        update()

    return iteration


def measure(library: str, loop: str, seconds: float) -> common.Result:
    iteration = _iteration(library, loop)
    for _ in range(20):
        iteration()
    count, wall, cpu = 0, 0.0, 0.0
    while cpu < seconds:
        common.wait_for_turn()
        wall_start, cpu_start = time.monotonic(), time.process_time()
        while time.process_time() - cpu_start < common.TURN_SECONDS:
            iteration()
            count += 1
        wall += time.monotonic() - wall_start
        cpu += time.process_time() - cpu_start
    return {"wall": count / wall, "cpu": count / cpu}


def main() -> None:
    parser = common.make_parser(__doc__)
    parser.add_argument("--peer_python", default=".venv-tf-agents/bin/python", help="has TF-Agents")
    parser.add_argument("--seconds", type=float, default=10, help="of CPU time, for each side")
    common.add_subset(parser, "--loops", LOOPS)
    common.add_core(parser)
    arguments = parser.parse_args()
    rows = []
    for loop in arguments.loops:
        calls = [
            (("tf_agents", loop, arguments.seconds), arguments.peer_python),
            (("tfagents_lite.compat", loop, arguments.seconds), None),
        ]
        theirs, ours = common.call_in_turns(measure, calls, arguments.core)
        cells = [
            f"{theirs[clock]:,.0f} | {ours[clock]:,.0f} | {ours[clock] / theirs[clock]:.1f}"
            for clock in ("cpu", "wall")
        ]
        rows.append((LOOPS[loop], *cells, common.verdict(ours["cpu"] >= TARGET * theirs["cpu"])))
    print("Iterations per second of CPU time, and then per second of wall time.\n")
    common.print_table(("Loop", *("TF-Agents", "Ours", "Ratio") * 2, "Twice as fast"), rows)


if __name__ == "__main__":
    common.run_main(main)
