"""`SequenceBatch`: sequences of unequal length, and their ways in and out of other formats."""

import dataclasses
from collections.abc import Hashable
from typing import Any, Self

from tfagents_lite.data import ragged
from tfagents_lite.data.extras import numeric
from tfagents_lite.data.io import batch_files, minari_reader, minari_writer
from tfagents_lite.data.io.table_columns import Columns
from tfagents_lite.data.io.tables import TableReader
from tfagents_lite.data.sequences import (
    Sequences,
)
from tfagents_lite.specs.interface import Interface
from tfagents_lite.storage.paths import PathLike


class SequenceBatch(Sequences):
    """Sequences of steps, each from one player in one episode, held flat and without padding.

    `observation`, `action` and `reward` are nests of `tf.RaggedTensor`, [sequences, steps, ...].
    A `Collector` makes one, and so do `tfl.record`, `from_ragged` and `from_table`.
    """

    @classmethod
    def from_ragged(
        cls,
        observation_space: Any,
        action_space: Any,
        *,
        observation: Any,
        action: Any,
        reward: Any,
        terminated: Any,
    ) -> Self:
        """Makes a batch of whole episodes, whose values are as an environment gives and takes them.

        Args:
            observation_space: A Gymnasium space, or a nest of specs.
            action_space: The same.
            observation: A nest of `tf.RaggedTensor`, [episodes, steps + 1, ...].
            action: A nest of `tf.RaggedTensor`, [episodes, steps, ...].
            reward: A `tf.RaggedTensor`, [episodes, steps].
            terminated: For each episode, whether it ended for good. The others were cut short.
        """
        interface = Interface(observation_space, action_space)
        return cls(**vars(ragged.read(interface, observation, action, reward, terminated)))

    @classmethod
    def from_table(
        cls,
        table: Any,
        observation_space: Any,
        action_space: Any,
        *,
        observation: Any = None,
        action: Any = None,
        reward: Hashable | None = "reward",
        episode: Hashable | None = "episode",
        step: Hashable | bool | None = None,
        terminated: Hashable | bool | None = None,
        truncated: Hashable | bool | None = None,
        next_observation: Any = None,
        mask: Any = None,
        next_mask: Any = None,
        propensity: Hashable | None = None,
    ) -> Self:
        """Makes a batch of a table that has one row for each step. The options name its columns.

        An episode's last row may hold only what was seen at its end, with no action or reward.

        Args:
            table: A pandas DataFrame.
            observation_space: A Gymnasium space, or a nest of specs.
            action_space: The same.
            observation: A nest like the space. For each leaf it holds a list of one column for each
                number, or one column of whole values. Unset: "observation", or a Dict's keys.
            action: The same. Unset: "action", or a Dict's keys.
            reward: What the action earned. None for data without rewards, which `BC` can use.
            episode: Any id. None makes each row an episode of one step, unless you name
                `truncated`.
            step: Numbers or times that order an episode's rows, or False for the table's order.
                Unset: "step", if episodes have such a column.
            terminated: True on a step that ended its episode for good; other episodes were cut
                short. Or True or False for all. Unset: "terminated", or True if there is no such
                column and rows have neither an episode nor a next observation.
            truncated: True on a step after which its episode was cut short, or False if there is
                no such column. Without ids, episodes lie end to end, and each ends at either flag.
                Unset: "truncated", if episodes have such a column.
            next_observation: Like `observation`. Without it or a row for the end, an episode that
                was cut short gives up its last step, whose observation then ends it.
            mask: The legal choices: a list of one column for each, or one column of flat masks.
            next_mask: The same, for `next_observation`.
            propensity: The probability with which the action was taken. It becomes an extra.
        """
        columns = Columns(
            observation=observation,
            action=action,
            reward=reward,
            episode=episode,
            step=step,
            terminated=terminated,
            truncated=truncated,
            next_observation=next_observation,
            mask=mask,
            next_mask=next_mask,
            propensity=propensity,
        )
        reader = TableReader(table, Interface(observation_space, action_space), columns)
        return cls(**vars(reader.read()))

    @classmethod
    def from_minari(cls, dataset: Any) -> Self:
        """Makes a batch of a Minari data set, with any masks that its infos hold.

        Args:
            dataset: The id of one on this machine, or a `MinariDataset`. Nothing is downloaded.
        """
        return cls(**vars(minari_reader.read(dataset)))

    def to_minari(self, dataset_id: str, **metadata: Any) -> Any:
        """Writes a new Minari data set, and returns it. Masks and extras go into its infos.

        Args:
            dataset_id: Such as "cartpole/expert-v0".
            **metadata: For `minari.create_dataset_from_buffers`: `env`, `author` and so on.
        """
        batch = dataclasses.replace(self, extras=numeric(self.extras))
        return minari_writer.write(batch, dataset_id, metadata)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Reads a batch, with its spaces. Its arrays are read-only.

        Args:
            path: A file that `save` wrote.
        """
        return cls(**vars(batch_files.load(path)))

    def save(self, path: PathLike) -> None:
        """Writes the steps and their spaces to one file, which holds data only.

        Args:
            path: The file, such as "logs.zip".
        """
        batch_files.save(self, path)
