"""Whether any ordinary Keras network is slower here than in a plain `tf.function`.

Each agent trains each network, with and without an LSTM. The yardstick is a step in plain Keras
with the same passes over batches of the same size, Adam and the same target updates. A cell is our
CPU time for a gradient step, reading the batch included, over the yardstick's.
The same command goes on where it stopped, unless it is given --again.
"""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym

import tfagents_lite as tfl
from benchmarks import common
from benchmarks.common import Result

# isort: split
import keras
import tensorflow as tf

from benchmarks.gallery_networks import GALLERY, Exhibit
from benchmarks.pinned import PINNED

LIMIT = 1.5
BATCH = 32
WINDOW = 8
UPDATES = 4  # In one call of ours, so that they run in its loop.
SECONDS = 0.3  # Of timing, for each side.
ACTIONS = gym.spaces.Discrete(4)


class Work(NamedTuple):
    """What one gradient step of an agent does with the user's network."""

    trained: int  # Copies that get a forward and a backward pass.
    targets: int  # Copies that follow those, and get a forward pass.
    further_passes: int  # Forward, through the trained ones.
    settings: dict[str, Any]


_REPLAY = dict(warmup_steps=0, train_every=BATCH, gradient_steps=UPDATES, burn_in=0, tau=0.01)
WORK = {
    "DQN": Work(1, 1, 0, dict(_REPLAY, double=False, target_update_interval=1, replay_size=1000)),
    "PPO": Work(1, 0, 0, dict(rollout_steps=BATCH, epochs=UPDATES, share_network=True)),
    "SAC": Work(3, 2, 1, dict(_REPLAY, replay_size=1000)),
}
COLUMNS = [(agent, memory) for agent in WORK for memory in (None, "lstm")]


class Endless(gym.Env):
    action_space = ACTIONS

    def __init__(self, space: gym.Space) -> None:
        self.observation_space = space

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action: int) -> tuple:
        return self.observation_space.sample(), float(action == 0), False, False, {}


def our_steps(exhibit: Exhibit, name: str, memory: str | None) -> Callable[[], int]:
    shared = dict(batch_size=BATCH, hidden=(), memory=memory, sequence_length=WINDOW)
    shared |= dict(acting="tensorflow")  # Only a collection's worth of acting is needed.
    agent = getattr(tfl, name)(
        exhibit.space, ACTIONS, PINNED[name] | WORK[name].settings | shared, network=exhibit
    )
    player = agent if name == "PPO" else "random"
    batch = tfl.Collector(Endless(exhibit.space), player).collect(BATCH)
    return lambda: sum(result.gradient_steps for result in agent.learn(batch, BATCH, 1))


def plain_steps(exhibit: Exhibit, name: str, memory: str | None) -> Callable[[], int]:
    work = WORK[name]
    # A replayed window has one frame more than steps, and one pass serves both ends of a step.
    frames = WINDOW + 1 if memory and work.targets else WINDOW
    further_passes = 0 if memory else work.further_passes

    def make_model() -> keras.Model:
        observation = keras.Input(exhibit.space.shape, dtype=exhibit.space.dtype.name)
        x = exhibit()(observation)
        if memory:
            x = keras.ops.reshape(x, (-1, frames, x.shape[-1]))
            x = keras.layers.LSTM(64, return_sequences=True)(x)
        return keras.Model(observation, keras.layers.Dense(int(ACTIONS.n))(x))

    trained = [make_model() for _ in range(work.trained)]
    targets = [make_model() for _ in range(work.targets)]
    variables = [variable for model in trained for variable in model.trainable_variables]
    optimizer = keras.optimizers.Adam(1e-4)
    optimizer.build(variables)

    @tf.function
    def step(now: tf.Tensor, later: tf.Tensor) -> tf.Tensor:
        aim = sum(model(later) for model in targets + trained[:further_passes])
        with tf.GradientTape() as tape:
            loss = sum(tf.reduce_mean(tf.square(m(now, training=True) - aim)) for m in trained)
        optimizer.apply(tape.gradient(loss, variables), variables)
        for target, model in zip(targets, trained):
            for slow, fast in zip(target.weights, model.weights):
                slow.assign(0.99 * slow + 0.01 * fast)
        return loss

    rows = BATCH // WINDOW * frames
    now, later = (tf.stack([exhibit.space.sample() for _ in range(rows)]) for _ in range(2))

    def call() -> int:
        step(now, later).numpy()
        return 1

    return call


def seconds_a_step(call: Callable[[], int]) -> float:
    call()
    call()
    start = time.process_time()
    steps = 0
    while (elapsed := time.process_time() - start) < SECONDS:
        steps += call()
    return elapsed / steps


def measure(network: str, columns: list[tuple[str, str | None]]) -> Result:
    return {
        label(*column): [
            seconds_a_step(side(GALLERY[network], *column)) for side in (our_steps, plain_steps)
        ]
        for column in columns
    }


def label(agent: str, memory: str | None) -> str:
    return f"{agent}, LSTM" if memory else agent


def cell(seconds: list[float] | None) -> str:
    if seconds is None:
        return ""
    ratio = seconds[0] / seconds[1]
    return f"{ratio:.2f}" if ratio <= LIMIT else f"**{ratio:.2f}**"


def main() -> None:
    parser = common.make_parser(__doc__)
    common.add_subset(parser, "--networks", GALLERY)
    common.add_subset(parser, "--agents", WORK)
    common.add_core(parser)
    parser.add_argument("--again", action="store_true", help="measure what is stored too")
    args = parser.parse_args()

    rows = []
    for network in args.networks:
        known = common.load(f"gallery/{network}")
        wanted = [column for column in COLUMNS if column[0] in args.agents]
        if missing := [column for column in wanted if args.again or label(*column) not in known]:
            known |= common.call(measure, network, missing, core=args.core)
            common.save(f"gallery/{network}", known)
        rows.append([network, *(cell(known.get(label(*column))) for column in COLUMNS)])
        common.log(" | ".join(rows[-1]))
    common.print_table(["Network", *(label(*column) for column in COLUMNS)], rows)


if __name__ == "__main__":
    common.run_main(main)
