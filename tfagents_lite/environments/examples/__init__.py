"""Small tasks for tutorials and tests, each of which needs one feature of the toolkit.

An episode replays exactly from its seed and its actions. Only `compiled_control` needs TensorFlow.
"""

import gymnasium

# Name, entry point and time limit. A task without a limit ends its own episodes.
_TASKS = (
    ("TwoAgentMountainCar-v0", "classic_control:TwoAgentMountainCar", 200),
    ("TwoAgentPendulum-v0", "classic_control:TwoAgentPendulum", 200),
    ("CartPoleNoVelocity-v0", "classic_control:CartPoleNoVelocity", 500),
    ("Trading-v0", "trading:Trading", 50),
    ("Hybrid-v0", "hybrid:Hybrid", None),
    ("Catch-v0", "catch:Catch", None),
    ("Cue-v0", "cue:Cue", None),
    ("Corridor-v0", "corridor:Corridor", None),
    ("Offers-v0", "offers:Offers", None),
    ("BitFlipping-v0", "bit_flipping:BitFlipping", None),
    ("JobShop-v0", "job_shop:JobShop", None),
    ("TwoStepGame-v0", "two_step:TwoStepGame", None),
)


def register() -> None:
    """Registers the tasks with Gymnasium as `tfagents_lite/<name>`, without importing them."""
    for name, entry_point, time_limit in _TASKS:
        env_id = f"tfagents_lite/{name}"
        if env_id not in gymnasium.registry:
            gymnasium.register(env_id, f"{__name__}.{entry_point}", max_episode_steps=time_limit)
