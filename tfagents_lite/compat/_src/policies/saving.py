"""Policies as SavedModels, which need only TensorFlow to run."""

import collections
import functools
import json
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite import UserError
from tfagents_lite.compat._src import tensor_specs
from tfagents_lite.compat._src.arguments import refuse
from tfagents_lite.compat._src.networks.layers import unique
from tfagents_lite.compat._src.policies.base import TFPolicy
from tfagents_lite.compat._src.policies.py_policies import PyPolicy, PyTFEagerPolicy
from tfagents_lite.compat._src.trajectories import PolicyStep
from tfagents_lite.environments.tf_agents import ArraySpec, BoundedArraySpec, TimeStep, nests

Path = str | os.PathLike[str]
SPECS_FILE = "policy_specs.json"


class PolicySaver:
    """Writes a SavedModel with `action`, `get_initial_state`, `get_train_step` and `get_metadata`.

    Each is also a signature, whose inputs and outputs are named by their paths, as "0/observation".

    Args:
        batch_size: Fixes the number of rows.
        seed: Seeds the saved policy's sampling.
        train_step: A variable that is saved along.
        metadata: More such variables, by name.
    """

    def __init__(
        self,
        policy: TFPolicy,
        batch_size: int | None = None,
        use_nest_path_signatures: bool = True,
        seed: int | None = None,
        train_step: tf.Variable | None = None,
        input_fn_and_spec: None = None,
        metadata: Mapping[str, tf.Variable] | None = None,
    ) -> None:
        refuse(self, "use_nest_path_signatures=False", not use_nest_path_signatures)
        refuse(self, "input_fn_and_spec", input_fn_and_spec)
        if not isinstance(policy, TFPolicy):
            raise UserError(f"PolicySaver takes a TFPolicy, but got a {type(policy).__name__}.")
        self._specs = (policy.time_step_spec, *policy.policy_step_spec)
        self._metadata = dict(metadata or {})
        self.policy = saved = tf.Module()
        saved.train_step = (
            tf.Variable(-1, False, dtype=tf.int64) if train_step is None else train_step
        )
        saved.metadata = dict(self._metadata)
        saved.model_variables = policy.variables()
        inputs = _named_by_path(
            tensor_specs.add_outer_dim(
                (policy.time_step_spec, policy.policy_state_spec), batch_size
            )
        )

        def action(time_step: TimeStep, policy_state: Any = ()) -> PolicyStep:
            return policy.action(time_step, policy_state, seed)

        initial_state: Callable[..., Any] = policy.get_initial_state
        rows = (tf.TensorSpec((), tf.int32, "batch_size"),)
        functions: dict[str, tuple[Callable[..., Any], Any]] = {
            "action": (action, inputs),
            "get_initial_state": (
                (functools.partial(initial_state, batch_size), ())
                if batch_size
                else (lambda batch_size: initial_state(batch_size), rows)
            ),
            "get_train_step": (lambda: tf.identity(saved.train_step), ()),
            "get_metadata": (lambda: tf.nest.map_structure(tf.identity, self._metadata), ()),
        }
        self.signatures = {}
        captured: list[tf.Variable] = []
        for name, (function, specs) in functions.items():
            traced = tf.function(function, autograph=False)
            captured += traced.get_concrete_function(*specs).variables
            setattr(saved, name, traced)
            self.signatures[name] = _signature(traced, specs)
        saved.other_variables = unique(captured)  # Such as the counter that epsilon depends on.

    def get_train_step(self) -> Any:
        return self.policy.train_step.numpy()

    def get_metadata(self) -> dict[str, Any]:
        return {name: variable.numpy() for name, variable in self._metadata.items()}

    def save(self, export_dir: Path, options: tf.saved_model.SaveOptions | None = None) -> None:
        """Writes the SavedModel, and the policy's specs beside it."""
        tf.saved_model.save(self.policy, os.fspath(export_dir), self.signatures, options)
        with tf.io.gfile.GFile(os.path.join(export_dir, SPECS_FILE), "w") as file:
            json.dump(_encode(tensor_specs.to_array_spec(self._specs)), file)

    def save_checkpoint(
        self, export_dir: Path, options: tf.train.CheckpointOptions | None = None
    ) -> None:
        """Writes only the variables, for `SavedModelPyTFEagerPolicy.update_from_checkpoint`."""
        tf.train.Checkpoint(policy=self.policy).write(_variables_path(export_dir), options)


def _variables_path(folder: Path) -> str:
    return os.path.join(folder, "variables", "variables")


def _by_path(nest: Any, prefix: str = "") -> dict[str, Any]:
    """A nest's leaves by their paths, in the order of `tf.nest`."""
    if not nests.is_nest(nest):
        return {prefix.rstrip("/") or "output": nest}
    keys = getattr(nest, "_fields", range(len(nest)))
    children = sorted(nest.items()) if isinstance(nest, Mapping) else zip(keys, nest)
    return {k: v for key, child in children for k, v in _by_path(child, f"{prefix}{key}/").items()}


def _named_by_path(specs: Any) -> Any:
    named = [tf.TensorSpec(spec.shape, spec.dtype, path) for path, spec in _by_path(specs).items()]
    return tf.nest.pack_sequence_as(specs, named)


def _signature(function: Callable[..., Any], specs: Any) -> Any:
    def flat(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        return _by_path(function(*tf.nest.pack_sequence_as(specs, tensors)))

    return tf.function(flat, autograph=False).get_concrete_function(*tf.nest.flatten(specs))


def _encode(nest: Any) -> dict[str, Any]:
    if isinstance(nest, Mapping):
        return {"dict": {key: _encode(child) for key, child in nest.items()}}
    if nests.is_nest(nest):
        kind = {"kind": type(nest).__name__, "fields": getattr(nest, "_fields", None)}
        return kind | {"items": [_encode(child) for child in nest]}
    spec = vars(nest) | {"dtype": nest.dtype.name}
    return {"spec": {key: np.asarray(value).tolist() for key, value in spec.items()}}


def _decode(tree: dict[str, Any]) -> Any:
    if "spec" in tree:
        return (BoundedArraySpec if "minimum" in tree["spec"] else ArraySpec)(**tree["spec"])
    if "dict" in tree:
        return {key: _decode(child) for key, child in tree["dict"].items()}
    items = [_decode(child) for child in tree["items"]]
    if tree["kind"] == "TimeStep":
        return TimeStep(*items)
    if tree["fields"]:
        return collections.namedtuple(tree["kind"], tree["fields"])(*items)
    return items if tree["kind"] == "list" else tuple(items)


class SavedModelPyTFEagerPolicy(PyTFEagerPolicy):
    """What a `PolicySaver` wrote, on arrays. With `load_specs_from_pbtxt`, it needs no specs."""

    def __init__(
        self,
        model_path: Path,
        time_step_spec: TimeStep | None = None,
        action_spec: Any = None,
        policy_state_spec: Any = (),
        info_spec: Any = (),
        load_specs_from_pbtxt: bool = False,
        use_tf_function: bool = False,
        batch_time_steps: bool = True,
    ) -> None:
        specs = (time_step_spec, action_spec, policy_state_spec, info_spec)
        if time_step_spec is None:
            path = os.path.join(model_path, SPECS_FILE)
            if not load_specs_from_pbtxt or not tf.io.gfile.exists(path):
                raise UserError(
                    "Pass time_step_spec and action_spec, or load_specs_from_pbtxt=True for a "
                    f"policy that has its {SPECS_FILE}."
                )
            with tf.io.gfile.GFile(path) as file:
                specs = _decode(json.load(file))
        PyPolicy.__init__(self, *specs)
        self._adapt(tf.saved_model.load(os.fspath(model_path)), use_tf_function, batch_time_steps)

    def get_train_step(self) -> Any:
        return self._policy.get_train_step().numpy()

    def get_metadata(self) -> dict[str, tf.Tensor]:
        return self._policy.get_metadata()

    def variables(self) -> list[Any]:
        return list(self._policy.model_variables)

    def update_from_checkpoint(self, checkpoint_path: Path) -> None:
        """Reads the variables that `PolicySaver.save_checkpoint` wrote."""
        checkpoint = tf.train.Checkpoint(policy=self._policy)
        status = checkpoint.read(_variables_path(checkpoint_path))
        status.assert_nontrivial_match().expect_partial()


def load(saved_model_path: Path, checkpoint_path: Path | None = None) -> SavedModelPyTFEagerPolicy:
    """Loads a saved policy with its specs, and then any newer variables from a checkpoint."""
    policy = SavedModelPyTFEagerPolicy(saved_model_path, load_specs_from_pbtxt=True)
    if checkpoint_path:
        policy.update_from_checkpoint(checkpoint_path)
    return policy
