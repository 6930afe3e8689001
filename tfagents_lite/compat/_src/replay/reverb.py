"""Reverb's tables, server and client, within one process. Nothing listens on a port."""

import array
import bisect
import dataclasses
import itertools
import threading
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfagents_lite import UserError
from tfagents_lite.compat._src.arguments import count, refuse
from tfagents_lite.compat._src.replay.selectors import Selector
from tfagents_lite.environments.tf_agents import nests

Step = list[np.ndarray]  # The leaves of one trajectory. Items that overlap share their steps.

_servers: "weakref.WeakValueDictionary[int, Server]" = weakref.WeakValueDictionary()
_ports = itertools.count(50_000)


class MinSize(NamedTuple):
    """Allows sampling once a table holds this many items."""

    min_size_to_sample: int


class SampleInfo(NamedTuple):
    key: Any
    probability: Any
    table_size: Any
    priority: Any
    times_sampled: Any


class TableInfo(NamedTuple):
    name: str
    max_size: int
    current_size: int
    max_times_sampled: int
    signature: Any


@dataclasses.dataclass(slots=True)
class _Item:
    key: int
    steps: Sequence[Step]
    times_sampled: int = 0


class Table:
    """Up to `max_size` items, each a sequence of steps.

    Args:
        sampler: One of `selectors`, which picks the items to sample.
        remover: Another, which picks the item to drop from a full table.
        max_times_sampled: Drops an item after this many samples. 0 means never.
        signature: The specs of an item, against which the first one is checked.
    """

    def __init__(
        self,
        name: str,
        sampler: Selector,
        remover: Selector,
        max_size: int,
        rate_limiter: MinSize,
        max_times_sampled: int = 0,
        extensions: tuple[()] = (),
        signature: Any = None,
    ) -> None:
        refuse(self, "extensions", extensions)
        self.name = name
        self.is_deterministic = sampler.is_deterministic and remover.is_deterministic
        self._sampler = sampler
        self._remover = remover
        self._max_size = count("max_size", max_size)
        self._min_size = max(rate_limiter.min_size_to_sample, 1)
        self._max_times_sampled = max_times_sampled
        self._signature = signature
        self._rng = np.random.default_rng(np.random.get_state(legacy=False)["state"]["key"])
        self._lock = threading.Lock()  # A dataset samples in a thread of its own.
        self._keys = itertools.count(1)
        self.reset()

    @property
    def info(self) -> TableInfo:
        size = len(self._items)
        return TableInfo(self.name, self._max_size, size, self._max_times_sampled, self._signature)

    def can_sample(self, num_samples: int) -> bool:
        """Whether that many samples could be taken now."""
        size, most = len(self._items), self._max_times_sampled
        if not most or size < self._min_size:
            return size >= self._min_size
        spare = itertools.islice(self._items, min(size - self._min_size + 1, num_samples))
        return sum(most - item.times_sampled for item in spare) >= num_samples

    def reset(self) -> None:
        with self._lock:
            self._items: list[_Item] = []
            self._priorities = array.array("d")

    def insert(self, steps: Sequence[Step], priority: float) -> None:
        if self._signature is not None and not self._items:
            self._check(steps[0])
        with self._lock:
            if len(self._items) == self._max_size:
                self._remove(self._select(self._remover, 1)[0][0])
            self._items.append(_Item(next(self._keys), steps))
            self._priorities.append(priority)

    def sample(self, number: int) -> list[tuple[Sequence[Step], SampleInfo]]:
        """Returns that many items, or none if the table holds too few."""
        with self._lock:
            if not self.can_sample(number):
                return []
            if not self._max_times_sampled:
                return self._take(number)
            return [sample for _ in range(number) if self._items for sample in self._take(1)]

    def mutate(self, updates: Mapping[int, float], deletes: Iterable[int]) -> None:
        with self._lock:
            for key, priority in updates.items():
                if (position := self._find(key)) is not None:
                    self._priorities[position] = priority
            for key in deletes:
                if (position := self._find(key)) is not None:
                    self._remove(position)

    def _take(self, number: int) -> list[tuple[Sequence[Step], SampleInfo]]:
        taken = []
        for position, probability in zip(*self._select(self._sampler, number)):
            item = self._items[position]
            item.times_sampled += 1
            size, priority = len(self._items), self._priorities[position]
            info = SampleInfo(item.key, probability, size, priority, item.times_sampled)
            taken.append((item.steps, info))
            if item.times_sampled == self._max_times_sampled:
                self._remove(position)
        return taken

    def _select(self, selector: Selector, number: int) -> list[list[Any]]:
        chosen = selector.select(np.frombuffer(self._priorities), number, self._rng)
        return [values.tolist() for values in chosen]

    def _find(self, key: int) -> int | None:
        position = bisect.bisect_left(self._items, key, key=lambda item: item.key)
        is_there = position < len(self._items) and self._items[position].key == key
        return position if is_there else None

    def _remove(self, position: int) -> None:
        del self._items[position], self._priorities[position]

    def _check(self, step: Step) -> None:
        found = [leaf.shape for leaf in step]
        wanted = [tuple(spec.shape) for spec in nests.flatten(self._signature)]
        if found not in (wanted, [shape[1:] for shape in wanted]):
            raise UserError(
                f"A step has leaves of the shapes {found}, but the signature of the table "
                f"{self.name!r} has {wanted}. Observers take single steps, without a batch axis."
            )


class Server:
    """Holds `tables`. `port` only names it, for a `Client` in this process."""

    def __init__(
        self, tables: Sequence[Table], port: int | None = None, checkpointer: None = None
    ) -> None:
        refuse(self, "checkpointer", checkpointer, "A Checkpointer stores TFUniformReplayBuffer.")
        self.tables = {table.name: table for table in tables}
        self.port = port or next(_ports)
        _servers[self.port] = self

    def localhost_client(self) -> "Client":
        return Client(f"localhost:{self.port}")

    def stop(self) -> None:
        _servers.pop(self.port, None)


class Client:
    """Reaches the `Server` of this process whose address is "localhost:PORT"."""

    def __init__(self, server_address: str) -> None:
        host, _, port = server_address.rpartition(":")
        if (
            host not in ("localhost", "127.0.0.1")
            or not port.isdigit()
            or int(port) not in _servers
        ):
            raise UserError(
                f"server_address={server_address!r} is no reverb.Server of this process, and no "
                "other can be reached. To collect on other machines, use tfl.train with Ray."
            )
        self.server_address = server_address
        self._server = _servers[int(port)]

    def table(self, name: str) -> Table:
        if name not in self._server.tables:
            raise UserError(f"The server has no table {name!r}, but {list(self._server.tables)}.")
        return self._server.tables[name]

    def server_info(self) -> dict[str, TableInfo]:
        return {name: table.info for name, table in self._server.tables.items()}

    def reset(self, table: str) -> None:
        self.table(table).reset()

    def mutate_priorities(
        self, table: str, updates: Mapping[int, float] | None = None, deletes: Iterable[int] = ()
    ) -> None:
        self.table(table).mutate(updates or {}, deletes)
