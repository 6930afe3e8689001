"""Notices when users change a variable, so that a cached copy of the weights can be trusted."""

import contextlib
import contextvars
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import tensorflow as tf

_WRITERS = (
    *("assign", "assign_add", "assign_sub", "scatter_add", "scatter_sub", "scatter_update"),
    *("scatter_nd_add", "scatter_nd_sub", "scatter_nd_update", "_strided_slice_assign"),
)
_is_ours = contextvars.ContextVar("is_ours", default=False)
_watched_classes: dict[type, type] = {}


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    """For the toolkit's own functions, which report their changes themselves."""
    token = _is_ours.set(True)
    try:
        yield
    finally:
        _is_ours.reset(token)


class VariableWatcher:
    """TensorFlow has no hook on writes, so each variable becomes a subclass that reports them."""

    def __init__(self, variables: Iterable[tf.Variable]) -> None:
        self._was_touched = False
        self._is_written_by_a_graph = False  # The user may run that graph at any time.
        for variable in variables:
            variable.__class__ = _watched(type(variable))
            variable.watch = self

    def note(self, writes: bool) -> None:
        if not _is_ours.get():
            self._was_touched = True
            self._is_written_by_a_graph |= writes and tf.inside_function()

    def saw_change(self) -> bool:
        """Whether the variables may have changed since the last `clear`."""
        return self._was_touched or self._is_written_by_a_graph

    def clear(self) -> None:
        self._was_touched = False


def _watched(base: Any) -> type:
    def noting(name: str) -> Callable[..., Any]:
        def write(self: Any, *arguments: Any, **options: Any) -> Any:
            result = getattr(base, name)(self, *arguments, **options)
            self.watch.note(writes=True)
            return result

        return write

    def handle(self: Any) -> tf.Tensor:  # Checkpoints and raw operations write through it.
        self.watch.note(writes=False)
        return base.handle.fget(self)

    if base not in _watched_classes:
        members = {name: noting(name) for name in _WRITERS} | {"handle": property(handle)}
        _watched_classes[base] = type(base.__name__, (base,), members)
    return _watched_classes[base]
