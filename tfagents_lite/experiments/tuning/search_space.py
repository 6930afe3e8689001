"""Which settings a search varies, and over what."""

import dataclasses
import json
import numbers
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from tfagents_lite.errors import UserError, require
from tfagents_lite.settings.unset import UNSET, changed_values
from tfagents_lite.training.run_specs import as_text

if TYPE_CHECKING:
    from optuna.distributions import BaseDistribution

# A list holds choices. A tuple is a range: (low, high) or (low, high, "log").
Dimension = list[Any] | tuple[Any, ...]

_RATES = (2e-4, 4e-3, "log")
_DISCOUNTS = [0.97, 0.99, 0.997]
_OFF_POLICY: dict[str, Dimension] = {"learning_rate": _RATES, "discount": _DISCOUNTS}
# Each range or list has the default inside it.
DEFAULT_SPACES: dict[str, dict[str, Dimension]] = {
    "PPOConfig": {
        "learning_rate": (1e-4, 3e-3, "log"),
        "discount": _DISCOUNTS,
        "gae_lambda": [0.8, 0.92, 0.97],
        "entropy_cost": [0.0, 0.01, 0.05, 0.3],
        "final_entropy_cost": [0.0],
        "rollout_steps": [128, 512, 1024, 2048],
        "epochs": [5, 10, 20],
    },
    "DQNConfig": _OFF_POLICY
    | {
        "batch_size": [32, 64, 128],
        "target_update_interval": (15, 200, "log"),
        "n_step": [1, 4, 8],
        "epsilon_end": (0.005, 0.1, "log"),
    },
    "LinearBanditConfig": {
        "strategy": ["ucb", "thompson"],
        "exploration_scale": (0.1, 4.0, "log"),
        "ridge": (0.01, 100.0, "log"),
    },
    "SACConfig": _OFF_POLICY
    | {"n_step": [1, 3, 5], "tau": (0.005, 0.1, "log"), "target_entropy": [-2.0, -1.0, 0.0]},
    "TD3Config": _OFF_POLICY
    | {"n_step": [1, 3, 5], "tau": (0.005, 0.1, "log"), "action_noise": (0.1, 0.8, "log")},
}
_ANY_AGENT: dict[str, Dimension] = {"learning_rate": (1e-4, 3e-3, "log")}


def default_space(config: Any) -> dict[str, Dimension]:
    """The usual space for this kind of config, without the settings that it has changed."""
    kinds = [kind.__name__ for kind in type(config).__mro__ if kind.__name__ in DEFAULT_SPACES]
    usual = DEFAULT_SPACES[kinds[0]] if kinds else _ANY_AGENT
    given = changed_values(config)
    unchanged = [field.name for field in dataclasses.fields(config) if field.name not in given]
    if getattr(config, "batch_norm", False) or getattr(config, "target_critics", 0) is False:
        unchanged = [name for name in unchanged if name != "tau"]
    if "entropy_cost" not in unchanged:  # The one that was given stays as it is.
        unchanged = [name for name in unchanged if name != "final_entropy_cost"]
    return {name: dimension for name, dimension in usual.items() if name in unchanged}


def stored_space(description: Iterable[tuple[str, list[Any]]]) -> dict[str, Dimension]:
    """Undoes `SearchSpace.description` for a default space, whose choices are numbers or words."""
    space: dict[str, Dimension] = {}
    for name, values in description:
        if isinstance(values[-1], bool):
            space[name] = (*values[:2], "log") if values[-1] else tuple(values[:2])
        else:
            space[name] = [text if text.isalpha() else json.loads(text) for text in values]
    return space


class SearchSpace:
    """Turns dimensions into Optuna's distributions, and its draws into configs.

    Optuna's choices must be scalars, so it sees each as text, such as "64,64".
    """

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
        present = getattr(self._config, name)
        is_whole = all(v is UNSET or isinstance(v, int | None) for v in (low, high, present))
        kind = kinds.IntDistribution if is_whole else kinds.FloatDistribution
        return kind(low, high, log=log)


def _is_range(dimension: object) -> bool:
    if not isinstance(dimension, tuple) or len(dimension) < 2:
        return False
    low, high, *scale = dimension
    are_numbers = isinstance(low, numbers.Real) and isinstance(high, numbers.Real)
    return are_numbers and low < high and scale in ([], ["log"])
