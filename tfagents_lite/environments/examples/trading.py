"""A toy market, with Dict actions and action masks."""

import gymnasium
import numpy as np
from gymnasium import spaces

from tfagents_lite.errors import UserError, check_count

HOLD, BUY, SELL, CLOSE = range(4)

_ORDER_NAMES = ("hold", "buy", "sell", "close")
_POSITION_AFTER = {BUY: 1, SELL: -1, CLOSE: 0}
_FEE = 0.05
_SIGNAL_LIMIT = 4.0
_SIGNAL_PERSISTENCE = 0.6
_SIGNAL_NOISE = 0.8  # With that persistence, the signal's variance stays at 1.
_PRICE_NOISE = 0.5


class Trading(gymnasium.Env):
    """For each asset: hold (0), buy to be long (1), sell to be short (2) or close (3).

    An asset's next price move is its `"signal"` plus noise. The reward is the sum of position
    (-1, 0 or 1) times move, less a fee for each unit traded. An order for the position already
    held is illegal: `"action_mask"` rules it out, and `step` raises.

    Over 50 steps, following the signal earns about 38 for each asset, and random orders about -2.
    """

    def __init__(self, assets: int = 2) -> None:
        check_count("assets", assets, 1)
        self._names = [f"asset_{index}" for index in range(assets)]
        self.action_space = spaces.Dict({name: spaces.Discrete(4) for name in self._names})
        self.observation_space = spaces.Dict(
            {
                "signal": spaces.Box(-_SIGNAL_LIMIT, _SIGNAL_LIMIT, (assets,)),
                "position": spaces.Box(-1.0, 1.0, (assets,)),
                "action_mask": spaces.Dict({name: spaces.MultiBinary(4) for name in self._names}),
            }
        )

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self._positions = [0] * len(self._names)
        self._signal = self._noise().clip(-_SIGNAL_LIMIT, _SIGNAL_LIMIT)
        return self._observe(), {}

    def step(self, action: dict) -> tuple[dict, float, bool, bool, dict]:
        positions = [
            _execute(int(action[name]), name, position)
            for name, position in zip(self._names, self._positions)
        ]
        traded = sum(abs(new - old) for new, old in zip(positions, self._positions))
        moves = self._signal + _PRICE_NOISE * self._noise()
        reward = float(moves @ positions) - _FEE * traded

        self._positions = positions
        signal = _SIGNAL_PERSISTENCE * self._signal + _SIGNAL_NOISE * self._noise()
        self._signal = signal.clip(-_SIGNAL_LIMIT, _SIGNAL_LIMIT)
        return self._observe(), reward, False, False, {}

    def _noise(self) -> np.ndarray:
        return self.np_random.standard_normal(len(self._names))

    def _observe(self) -> dict:
        return {
            "signal": self._signal.astype(np.float32),
            "position": np.array(self._positions, np.float32),
            "action_mask": {
                name: np.array([True, position != 1, position != -1, position != 0], np.int8)
                for name, position in zip(self._names, self._positions)
            },
        }


def _execute(order: int, asset: str, position: int) -> int:
    """Returns the position after an order."""
    if order == HOLD:
        return position
    if order not in _POSITION_AFTER:
        raise UserError(f'action["{asset}"] must be 0, 1, 2 or 3, but is {order}.')
    if _POSITION_AFTER[order] == position:
        raise UserError(
            f'action["{asset}"] is {order} ({_ORDER_NAMES[order]}), which is illegal with a '
            f'position of {position}. Follow the observation\'s "action_mask".'
        )
    return _POSITION_AFTER[order]
