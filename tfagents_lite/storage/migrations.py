"""The one place that knows older stored formats.

`upgrade` fills in what an older file lacks as it is read, so all other code sees the current format
only. Files on disk are never converted. docs/reference/formats.md lists the keys of each format.
"""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tfagents_lite.storage import run_layout

FORMAT = 5

Tree = dict[str, Any]


class LegacyBehavior(NamedTuple):
    """The ways in which a run or search that an older release began goes on as it began.

    Attributes:
        began_in: The format under which it began. It is stored again, and never tested.
        only_warns: Mistakes that a new run refuses get a warning.
        ignores_discounts: An environment's own discounts are not used.
        ignores_arm_counts: `observation["num_actions"]` is no mask.
        observation_tensors: OpenSpiel games show the observation tensor, not the information state.
        goals_without_info: Hindsight gives `compute_reward` no real `info`, and ends an episode
            only where the environment has `compute_terminated`.
        overlapping_seeds: Searches with neighbouring seeds share the seeds of their trials.
    """

    began_in: int = FORMAT
    only_warns: bool = False
    ignores_discounts: bool = False
    ignores_arm_counts: bool = False
    observation_tensors: bool = False
    goals_without_info: bool = False
    overlapping_seeds: bool = False


NO_LEGACY = LegacyBehavior()
FORMAT_3 = LegacyBehavior(
    began_in=3,  # Formats 1 and 2 behaved alike, and none of the three recorded its number.
    only_warns=True,
    ignores_discounts=True,
    ignores_arm_counts=True,
    observation_tensors=True,
    goals_without_info=True,
    overlapping_seeds=True,
)

# How releases behaved before a setting existed, where its default now differs.
_SETTINGS_BEFORE = {
    "normalize_bytes": False,
    "normalize_rewards": False,
    "layer_norm": False,
    "noise_color": 0.0,
    "standardize_prior": False,
    "batch_norm": False,
    "quantiles": None,
    "dropped_quantiles": 2,
    "policy_delay": 1,
}


def legacy_behavior(record: Tree) -> LegacyBehavior:
    """Returns the behaviour of a run, given its `identity`, or of a search, given its record."""
    began_in = record["began_in"]
    return FORMAT_3 if began_in == FORMAT_3.began_in else LegacyBehavior(began_in)


def upgrade(tree: Any, path: Path) -> Any:
    """Brings what was read from `path` to the current format, in place, and returns it."""
    if path.name == run_layout.SEARCH_FILE:
        _upgrade_search(tree, path.parent)
    elif path.name == run_layout.RUN_FILE:
        _fill(tree, format=1, seed=None, agent_seeds=None, best_metric=None, lower_is_better=False)
    elif isinstance(tree, dict) and "agents" in tree:
        _upgrade_policies(tree, run_layout.run_folder(path))
        if "metrics_size" in tree:
            _upgrade_checkpoint(tree)
    return tree


def upgrade_header(header: Tree) -> Tree:
    """Upgrades an archive's `tree.json`. One without a time counts as older than any with one."""
    return _fill(header, written=0.0)


def upgrade_rows(rows: list[Tree], last_written: float) -> None:
    """Upgrades rows of metrics. Format 1 had no time of day, so it is counted back from the end."""
    start = last_written - (rows[-1].get("time/seconds", 0) if rows else 0)
    for row in rows:
        row.setdefault("time/unix", start + row.get("time/seconds", 0))


def upgrade_tf_checkpoint(state: Tree) -> Tree:
    """Upgrades the plain values that an agent keeps in a `tf.train.Checkpoint`."""
    _upgrade_rules(state)
    return _fill(state, feeds_transforms=[])


def _fill(tree: Tree, **values: Any) -> Tree:
    for key, value in values.items():
        tree.setdefault(key, value)
    return tree


def _dicts_with(key: str, node: Any) -> Iterator[Tree]:
    """Finds the outermost dicts that have `key`, at any depth."""
    if isinstance(node, dict) and key in node:
        yield node
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _dicts_with(key, child)


def _upgrade_policies(tree: Tree, root: Path) -> None:
    for agent in tree["agents"].values():
        _upgrade_agent(agent)
    for policy in tree.get("frozen", {}).values():
        if isinstance(policy, dict):
            _upgrade_description(policy["description"])
    if tree.get("pool"):
        _fill(tree["pool"], records={})
    if "score" in tree:
        _fill(tree, evaluation={"eval/return": tree["score"]})
    if identity := tree.get("identity"):
        _fill(identity, began_in=FORMAT_3.began_in, env=None)
        if "env_function" not in identity:
            identity["env_function"] = _env_function_in_summary(root)
        if identity.get("self_play"):
            _fill(identity["self_play"], snapshot_epsilon=0.0)


def _upgrade_agent(agent: Tree) -> None:
    is_format_1 = "rules" not in agent["description"]
    _upgrade_description(agent["description"])
    _fill(agent, probed_torsos=1 if is_format_1 else None, toggled=[], cohorts=[])
    _fill(agent, transforms=[], feeds_transforms=[agent.pop("rewards", None)], hindsight=None)
    _fill(agent, cost_penalty=None)
    _fill(agent["counters"], saw_masks=False, rate_steps=None, is_pretrained=False)
    if agent["hindsight"]:
        _fill(agent["hindsight"], goal_ends=None, goals_matter=False)


def _upgrade_description(description: Tree) -> None:
    _upgrade_rules(description)
    implied = _implied_settings(description["config"])
    implied["normalize_custom_inputs"] = description["rules"]["normalize_on_request"]
    # Before `given` was stored, no run changed `n_step`.
    _fill(description, transforms=[], given=["n_step"], implied_settings=implied)


def _upgrade_rules(holder: Tree) -> None:
    rules = holder.setdefault("rules", {})
    _fill(rules, normalize_on_request=False, keep_ids=False, unit_free=False)


def _implied_settings(config: Tree) -> Tree:
    return _SETTINGS_BEFORE | {"target_critics": not config.get("batch_norm")}


def _upgrade_checkpoint(tree: Tree) -> None:
    _fill(tree, callback_state={}, diagnoses=[], device=None, cost_controls={})
    for replay in _dicts_with("top_priority", tree.get("held")):
        _fill(replay, extras=[])
    for batch in _dicts_with("row_splits", [tree.get("held"), tree.get("ahead")]):
        _fill(batch, extras={})
    for episode in _dicts_with("lineup", tree.get("fleet")):
        _fill(episode, call_steps=[])
    datasets = list(tree.get("demonstrations", {}).values())
    if "study" in tree:
        datasets.append(tree["study"]["logs"])
    for dataset in datasets:
        _fill(dataset, takes_discounts=False)


def _env_function_in_summary(root: Path) -> Tree | None:
    """Before format 4, only run.json named the function, and nothing recorded its arguments."""
    with contextlib.suppress(OSError, ValueError, KeyError):
        summary = json.loads((root / run_layout.RUN_FILE).read_bytes())
        if name := summary["settings"]["env_function"]:
            return {"name": name, "arguments": None, "captured": None}
    return None


def _upgrade_search(search: Tree, root: Path) -> None:
    identity = search["identity"]
    _fill(search, began_in=FORMAT_3.began_in, stored_defaults=None)
    if search["began_in"] == FORMAT_3.began_in:  # It stored its defaults as if they were given.
        config = identity["config"]
        search["stored_defaults"] = {
            "config": config,
            "implied_settings": _implied_settings(config),
        }
    if "inputs" not in search and search["trials"]:
        function = _env_function_in_summary(root / search["trials"][0]["name"])
        search["inputs"] = {"env": {"env": identity["env"], "env_function": function}}
