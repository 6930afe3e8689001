"""What older formats lack, and how their releases behaved without it."""

from typing import Any

from tfagents_lite.storage.archive import FORMAT


def began_in(tree: dict[str, Any] | None) -> int:
    """The format under which a run began. It keeps that release's reading of its environment.

    Formats 1 to 3 did not record it, and read environments alike.
    """
    return tree["identity"].get("began_in", 3) if tree else FORMAT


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


def later_settings(description: dict[str, Any]) -> dict[str, Any]:
    """What a stored agent did, for the settings that its release may have lacked."""
    asked = description.get("rules", {}).get("normalize_on_request", False)
    has_targets = not description["config"].get("batch_norm")
    return _SETTINGS_BEFORE | {"normalize_custom_inputs": asked, "target_critics": has_targets}


def given_settings(description: dict[str, Any]) -> set[str]:
    """The settings that the user gave. Older formats did not say, and no run changed `n_step`."""
    return set(description.get("given", ["n_step"]))
