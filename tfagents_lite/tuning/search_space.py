"""Which settings a search varies, and over what."""

import dataclasses
import numbers
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tfagents_lite.errors import UserError, require
from tfagents_lite.training.run_specs import as_text

if TYPE_CHECKING:
    from optuna.distributions import BaseDistribution

# A list holds choices. A tuple is a range: (low, high) or (low, high, "log").
Dimension = list[Any] | tuple[Any, ...]

_DISCOUNTS = [0.95, 0.98, 0.99, 0.995, 0.999]
DEFAULT_SPACES: dict[str, dict[str, Dimension]] = {
    "PPOConfig": {
        "learning_rate": (1e-4, 3e-3, "log"),
        "discount": _DISCOUNTS,
        "gae_lambda": [0.9, 0.95, 0.98],
        "entropy_cost": (1e-4, 3e-2, "log"),
        "rollout_steps": [128, 256, 512, 1024, 2048],
        "batch_size": [64, 128, 256],
        "epochs": [5, 10, 20],
    },
    "DQNConfig": {
        "learning_rate": (1e-4, 3e-3, "log"),
        "discount": _DISCOUNTS,
        "batch_size": [32, 64, 128],
        "target_update_interval": (25, 1000, "log"),
        "n_step": [1, 3, 5],
        "epsilon_end": (0.01, 0.2, "log"),
    },
    "LinearBanditConfig": {
        "strategy": ["ucb", "thompson"],
        "exploration_scale": (0.1, 4.0, "log"),
        "ridge": (0.01, 100.0, "log"),
    },
    "SACConfig": {
        "learning_rate": (1e-4, 3e-3, "log"),
        "discount": _DISCOUNTS,
        "batch_size": [64, 128, 256],
        "tau": (0.002, 0.05, "log"),
        "n_step": [1, 3],
    },
}
DEFAULT_SPACES["TD3Config"] = DEFAULT_SPACES["SACConfig"] | {"action_noise": (0.05, 0.5, "log")}
_ANY_AGENT: dict[str, Dimension] = {"learning_rate": (1e-4, 3e-3, "log")}


def default_space(config: Any) -> dict[str, Dimension]:
    """The usual space for this kind of config, without the settings that it has changed."""
    kinds = [kind.__name__ for kind in type(config).__mro__ if kind.__name__ in DEFAULT_SPACES]
    usual = DEFAULT_SPACES[kinds[0]] if kinds else _ANY_AGENT
    fields = dataclasses.fields(config)
    unchanged = [field.name for field in fields if getattr(config, field.name) == field.default]
    if getattr(config, "batch_norm", False):  # It has no targets.
        unchanged = [name for name in unchanged if name != "tau"]
    return {name: dimension for name, dimension in usual.items() if name in unchanged}


class SearchSpace:
    """Optuna's choices must be scalars, so it sees each as text, such as "64,64"."""

    def __init__(self, config: Any, dimensions: Mapping[str, Dimension]) -> None:
        self._config = config
        self._choices: dict[str, dict[str, Any]] = {}
        if not isinstance(dimensions, Mapping) or not dimensions:
            raise UserError(
                "There is nothing to search: settings that you give stay fixed. Name some with "
                "space= or --search."
            )
        known = [field.name for field in dataclasses.fields(config)]
        if unknown := dimensions.keys() - known:
            raise UserError(f"{type(config).__name__} has no setting {min(unknown)!r} to search.")
        self.distributions = {
            name: self._distribution(name, dimension) for name, dimension in dimensions.items()
        }

    def config(self, parameters: Mapping[str, Any]) -> Any:
        """The config with the values that Optuna drew."""
        values = {
            name: self._choices[name][value] if name in self._choices else value
            for name, value in parameters.items()
        }
        return dataclasses.replace(self._config, **values)

    def description(self) -> dict[str, Any]:
        return {
            name: list(self._choices[name]) if name in self._choices else [d.low, d.high, d.log]  # type: ignore[attr-defined]
            for name, d in self.distributions.items()
        }

    def _checked(self, name: str, value: Any) -> Any:
        """The value as the config holds it. The config refuses one that is out of range."""
        return getattr(dataclasses.replace(self._config, **{name: value}), name)

    def _distribution(self, name: str, dimension: Dimension) -> "BaseDistribution":
        kinds = require("optuna.distributions", extra="tune")
        if isinstance(dimension, list) and dimension:
            values = [self._checked(name, value) for value in dimension]
            self._choices[name] = {as_text(value): value for value in values}
            return kinds.CategoricalDistribution(list(self._choices[name]))
        if not _is_range(dimension):
            raise UserError(
                f'{name} takes a list of choices, (low, high) or (low, high, "log") with low below '
                f"high, but has {dimension!r}."
            )
        low, high = (self._checked(name, end) for end in dimension[:2])
        log = len(dimension) == 3
        if log and low <= 0:
            raise UserError(f"A log range must start above 0, but that of {name} starts at {low}.")
        # A user's own config may keep the ends of (0, 1) as they are, though it holds a float.
        is_whole = all(isinstance(v, int | None) for v in (low, high, getattr(self._config, name)))
        kind = kinds.IntDistribution if is_whole else kinds.FloatDistribution
        return kind(low, high, log=log)


def _is_range(dimension: object) -> bool:
    if not isinstance(dimension, tuple) or len(dimension) < 2:
        return False
    low, high, *scale = dimension
    are_numbers = isinstance(low, numbers.Real) and isinstance(high, numbers.Real)
    return are_numbers and low < high and scale in ([], ["log"])
