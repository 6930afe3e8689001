"""What goes into run.json. Runs with equal settings there are seeds of one experiment."""

from collections.abc import Iterable, Mapping
from typing import Any

from tfagents_lite.agents.agent import Agent
from tfagents_lite.storage.run_summary import RunSummary
from tfagents_lite.training import provenance
from tfagents_lite.training.settings import RunSettings


def summarize(
    identity: dict[str, Any],
    agents: Mapping[str, Agent],
    run_settings: RunSettings,
    callbacks: Iterable[Any],
    eval_env: Any = None,
) -> RunSummary:
    """Returns a run's summary. `eval_env` is given only if it is not the training environment."""
    settings = {name: value for name, value in identity.items() if "seed" not in name}
    del settings["began_in"], settings["env_function"]
    settings |= _env_settings(identity)
    if eval_env is not None:
        settings["eval_env"] = _env_settings(provenance.describe_env(eval_env))
    # Such as a curriculum.
    settings["callbacks"] = ", ".join(map(provenance.name_of, callbacks)) or None
    for name, agent in agents.items():
        prefix = f"{name}." if name else ""
        settings |= {prefix + key: value for key, value in agent.summary().items()}
    kinds = "+".join(dict.fromkeys(agent.name for agent in agents.values()))
    return RunSummary(
        seed=identity["seed"],
        agent_seeds=[agent.seed for agent in agents.values()],
        label=f"{kinds} {identity['environment']}",
        settings=settings,
        best_metric=run_settings.best_metric,
        lower_is_better=run_settings.lower_is_better,
    )


def _env_settings(record: provenance.Record) -> dict[str, Any]:
    """What a function captures is left out, since it may be the seed under any name."""
    settings = {"env": record["env"]}
    if function := record["env_function"]:
        settings["env_function"] = function["name"]
        others = {
            name: value
            for name, value in function["arguments"].items()
            if "seed" not in name and f"{name}={value!r}" not in function["name"]
        }
        settings |= {"env_arguments": others} if others else {}
    return settings
