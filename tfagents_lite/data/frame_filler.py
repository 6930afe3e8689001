"""A batch's frames, filled a part at a time so that a large one is never held twice."""

import numpy as np

from tfagents_lite.specs.frames import Frame, widen
from tfagents_lite.specs.interface import Interface


class FrameFiller:
    """Allocates `count` frames. Masks and sets are widened as larger ones are put in."""

    def __init__(self, interface: Interface, count: int) -> None:
        self._interface = interface
        described = interface.columns().columns()
        self._arrays = [np.zeros((count, *c.zeros().shape), c.dtype) for c in described]
        self._illegal = len(interface.observation.columns)
        self._arrays[self._illegal] = np.zeros((count, 0), np.uint8)

    def put(self, positions: np.ndarray | slice, frames: Frame) -> None:
        for i, part in enumerate(frames.columns()):
            if i == self._illegal and not part.any():  # Tasks without masks pay nothing for them.
                continue
            shape = max(part.shape[1:], self._arrays[i].shape[1:])
            self._arrays[i] = widen(self._arrays[i], shape)
            self._arrays[i][positions] = widen(part, shape)

    @property
    def whole(self) -> Frame:
        return self._interface.name_columns(self._arrays)
