"""Seeded resets of Atari (ALE) environments that don't load the ROM again.

ALE seeds its sticky actions only while it loads a ROM, which costs as much as 400 steps. A newly
loaded machine is the same for every seed but for that generator, which ends its saved state. So
one saved state serves all seeds, and gives the very episodes that loading would.
"""

import contextlib
import struct
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np

if TYPE_CHECKING:
    import ale_py

_LENGTH = struct.Struct("=i")
_MACHINE_AT = 24  # In a serialized state, after six counters.


def _generator(seed: int) -> bytes:
    """A newly seeded `std::mt19937`, as ALE saves it. NumPy's old generator is the same one."""
    state = np.random.RandomState(seed % 2**32).get_state(legacy=False)["state"]
    text = " ".join(map(str, [*state["key"].tolist(), state["pos"]])).encode()
    return _LENGTH.pack(len(text)) + text


class RomCache:
    """Replaces an `AtariEnv`'s `load_game` during resets, and restores a saved machine instead."""

    def __init__(self, atari: "ale_py.AtariEnv") -> None:
        self._atari = atari
        self._settings: tuple[object, ...] = ()
        self._loaded: Any = None  # The `ALEState` after the last real load.
        self._machine: bytes | None = None  # Its saved machine, without the generator.

    @classmethod
    def of(cls, env: gymnasium.Env) -> "RomCache | None":
        """Returns None unless ALE's own environment lies under the wrappers."""
        module = sys.modules.get("ale_py.env")
        return cls(env.unwrapped) if module and type(env.unwrapped) is module.AtariEnv else None

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        """The context in which to call the environment's `reset`."""
        self._atari.load_game = self._load
        try:
            yield
        finally:
            del self._atari.load_game

    def _load(self) -> None:
        ale = self._atari.ale
        generator = _generator(ale.getInt("random_seed"))
        settings = self._current_settings()
        if self._machine and settings == self._settings:
            ale.restoreState(type(self._loaded)(self._loaded, self._machine + generator))
            return
        type(self._atari).load_game(self._atari)
        self._settings = settings
        self._loaded = ale.cloneState(include_rng=True)
        saved = self._loaded.serialize()
        (length,) = _LENGTH.unpack_from(saved, _MACHINE_AT)
        machine = saved[_MACHINE_AT + _LENGTH.size :][:length]
        # Where ALE saves in another form, or loading drew numbers, every reset goes on loading.
        self._machine = machine.removesuffix(generator) if machine.endswith(generator) else None

    def _current_settings(self) -> tuple[object, ...]:
        """The settings that a wrapper may change between resets, and that need a real load."""
        atari = self._atari
        return (
            [getattr(atari, name, None) for name in ("_game", "_game_mode", "_game_difficulty")],
            atari.ale.getFloat("repeat_action_probability"),
            atari.ale.getInt("max_num_frames_per_episode"),
        )
