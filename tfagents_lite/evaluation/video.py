"""Records an episode as a GIF or MP4."""

import base64
import contextlib
import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from tfagents_lite.environments.adapter_factory import make_adapter
from tfagents_lite.environments.base import PlayerStep, UnbatchedAdapter
from tfagents_lite.environments.factory import EnvFactory, as_source, is_ready_made
from tfagents_lite.errors import UserError, require
from tfagents_lite.evaluation.episodes import evaluate
from tfagents_lite.storage.migrations import NO_LEGACY
from tfagents_lite.storage.paths import PathLike, local_path

MAX_FRAMES = 300


@dataclasses.dataclass(frozen=True)
class Video:
    """A recorded video file, which displays itself in a notebook."""

    path: Path

    def _repr_html_(self) -> str:
        data = base64.b64encode(self.path.read_bytes()).decode()
        if self.path.suffix.lower() == ".gif":
            return f'<img src="data:image/gif;base64,{data}">'
        return f'<video controls autoplay loop muted src="data:video/mp4;base64,{data}"></video>'


class _FrameRecorder(UnbatchedAdapter):
    """Renders the first episode. A long one keeps every second frame, then every fourth."""

    def __init__(self, inner: UnbatchedAdapter) -> None:
        super().__init__(inner.env)
        self.spec = inner.spec
        self._inner = inner
        self.frames: list[np.ndarray] = []
        self.stride = 1
        self._steps = 0

    def reset(self, seed: int) -> list[PlayerStep]:
        events = self._inner.reset(seed)
        if not self.frames:
            self._capture()
        return events

    def step(self, actions: dict[int, Any]) -> list[PlayerStep]:
        events = self._inner.step(actions)
        self._steps += 1
        if self._steps % self.stride == 0:
            self._capture()
        return events

    def _capture(self) -> None:
        frame = self.env.render() if getattr(self.env, "render_mode", None) == "rgb_array" else None
        if not isinstance(frame, np.ndarray):
            raise UserError('A video needs one environment with render_mode="rgb_array".')
        self.frames.append(frame.copy())
        if len(self.frames) > MAX_FRAMES:
            self.frames = self.frames[::2]
            self.stride *= 2


def record_video(policy: object, env: object, path: PathLike, **options: Any) -> Video:
    """Records one episode as a video. The result has its `path`, and displays in a notebook.

    Args:
        policy: What `evaluate` takes: an agent, a policy, a function, "random" or a dict of them.
        env: An id, or an environment with `render_mode="rgb_array"` or a function that makes one.
        path: The file to write. Its name ends in .gif or .mp4.
        **options: Passed on to `evaluate`, such as `seed`, `greedy` or `opponent`.
    """
    path = local_path(path, "The video's path")
    source = as_source(env)
    if path.suffix.lower() not in (".gif", ".mp4"):
        raise UserError(f"A video's name must end in .gif or .mp4, but is {path.name!r}.")
    imageio = require("imageio.v3", extra="video")
    if isinstance(source, EnvFactory):
        source = EnvFactory(
            source.name, source.kwargs | {"render_mode": "rgb_array"}, source.wrappers
        )
    opened = make_adapter(source, options.get("legacy", NO_LEGACY))
    if not isinstance(opened, UnbatchedAdapter):
        raise UserError(f"A video needs one environment, but {opened.spec.name} is a batch.")
    recorder = _FrameRecorder(opened)
    with contextlib.nullcontext() if is_ready_made(source) else contextlib.closing(recorder.env):
        evaluate(policy, recorder, episodes=1, **options)
    rate = recorder.env.metadata.get("render_fps", 30) / recorder.stride
    timing = {"duration": 1000 / rate, "loop": 0}
    if path.suffix.lower() == ".mp4":
        timing = {"fps": rate, "macro_block_size": 2}
    path.parent.mkdir(parents=True, exist_ok=True)
    imageio.imwrite(path, recorder.frames, **timing)
    return Video(path)
