"""Runs any exported policy with onnxruntime and NumPy alone. Copy this file into your program."""

import json
import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Else ONNX Runtime reports its use.

import numpy as np
import onnxruntime


class Policy:
    """Acts on one observation at a time, and carries a recurrent state from call to call."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.session = onnxruntime.InferenceSession(path)
        metadata = self.session.get_modelmeta().custom_metadata_map
        self.description = json.loads(metadata["tfagents_lite"])
        self.reset()

    def reset(self) -> None:
        """Starts an episode."""
        self.state = np.zeros(self.description["state_size"])

    def act(self, **inputs: object) -> dict[str, np.ndarray]:
        """Takes each input but the state by name, without a batch axis. Returns the outputs."""
        inputs["state"] = self.state
        feeds = {
            name: np.array([inputs[name]], tensor["dtype"])
            for name, tensor in self.description["inputs"].items()
        }
        names = list(self.description["outputs"])
        outputs = {name: rows[0] for name, rows in zip(names, self.session.run(names, feeds))}
        self.state = outputs.pop("next_state", self.state)
        return outputs
