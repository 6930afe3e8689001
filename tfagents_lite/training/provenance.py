"""What a run records of the function that makes its environment, and how two records differ.

A record holds what the function is given. What its body does is not recorded.
"""

import contextlib
import dataclasses
import datetime
import dis
import enum
import functools
import inspect
import json
import numbers
import os
import types
import zlib
from collections.abc import Mapping, Sized
from typing import Any

import numpy as np

from tfagents_lite.environments.factory import EnvFactory, is_ready_made
from tfagents_lite.training.differences import value_differences

Record = dict[str, Any]

NO_ENV: Record = {"env": None, "env_function": None}

_MAX_VALUE_LENGTH = 80
_MAX_DEPTH = 5  # Objects may refer to each other in a circle.
_KNOWN_BY_TEXT = (
    *(enum.Enum, os.PathLike, numbers.Number, range),
    *(datetime.date, datetime.timedelta, np.datetime64),
)


def describe_env(source: Any) -> Record:
    """The entries of a run's identity: `env` for an id, and `env_function` for a function."""
    if isinstance(source, EnvFactory):
        return {"env": source.description(), "env_function": None}
    if not callable(source) or is_ready_made(source):
        return dict(NO_ENV)
    function = {
        "name": name_of(source),
        "arguments": arguments_of(source),
        "captured": _captured(source),
    }
    return {"env": None, "env_function": function}


def name_of(function: Any) -> str:
    """Its name, and a partial's scalar arguments but a seed."""
    if not isinstance(function, functools.partial):
        return getattr(function, "__name__", type(function).__name__)
    scalar = bool | int | float | str
    arguments = [repr(value) for value in function.args if isinstance(value, scalar)]
    for name, value in sorted(function.keywords.items()):
        if isinstance(value, scalar) and "seed" not in name:
            arguments.append(f"{name}={value!r}")
    return f"{name_of(function.func)}({', '.join(arguments)})"


def arguments_of(function: Any) -> Record:
    """A partial's arguments, by name."""
    if not isinstance(function, functools.partial):
        return {}
    names = [f"argument {number}" for number in range(1, len(function.args) + 1)]
    with contextlib.suppress(ValueError):  # Compiled code may have no signature.
        parameters = inspect.signature(function.func).parameters.values()
        named = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        names[: len(named)] = named
    given = dict(zip(names, function.args)) | function.keywords
    return {name: recorded(value) for name, value in given.items()}


def _captured(function: Any) -> Record:
    """The values that a closure or a lambda holds in place of arguments."""
    if not isinstance(function, types.FunctionType):
        return {}
    code = function.__code__
    parameters = inspect.signature(function).parameters.values()
    values = {p.name: p.default for p in parameters if p.default is not p.empty}
    for name, cell in zip(code.co_freevars, function.__closure__ or ()):
        with contextlib.suppress(ValueError):  # It is not assigned yet.
            values[name] = cell.cell_contents
    if function.__name__ == "<lambda>":
        read = [op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL"]
        values |= {name: function.__globals__.get(name) for name in read}
        literals = [value for value in code.co_consts if isinstance(value, int | float | str)]
        values["the lambda's code"] = (*code.co_names, *literals)
    # A list, dict or object may be a log that grows, or all of a program's settings with `steps`.
    return {
        name: recorded(value)
        for name, value in values.items()
        if isinstance(value, (str, tuple, *_KNOWN_BY_TEXT)) or _is_array(value)
    }


def _is_array(value: Any) -> bool:
    is_table = hasattr(type(value), "to_numpy") and isinstance(value, Sized)
    return is_table or isinstance(value, np.ndarray)


def recorded(value: Any) -> Any:
    """A JSON value, or the checksum of a long one."""
    plain = _plain(value)
    text = json.dumps(plain, sort_keys=True)
    if len(text) <= _MAX_VALUE_LENGTH or isinstance(plain, str):
        return plain
    return f"data with checksum {zlib.crc32(text.encode()):08x}"


def _plain(value: Any, depth: int = 0) -> Any:
    """Any other object is known by its class alone: its `repr` may hold an address."""
    if isinstance(value, np.integer | np.floating | np.bool_):
        value = float(value) if isinstance(value, np.floating) else value.item()
    if isinstance(value, int | float | str | None) and not isinstance(value, enum.Enum):
        return value
    if isinstance(value, _KNOWN_BY_TEXT):
        return str(value)
    if _is_array(value):
        array = np.asarray(value)
        if array.dtype == object or array.size <= _MAX_VALUE_LENGTH:
            return _plain(array.tolist(), depth)
        content = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        return f"data with checksum {zlib.crc32(content.data):08x}"
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {
            field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)
        }
    if depth < _MAX_DEPTH and isinstance(value, Mapping):
        return {str(_plain(key)): _plain(item, depth + 1) for key, item in value.items()}
    if depth < _MAX_DEPTH and isinstance(value, list | tuple | set | frozenset):
        items = [_plain(item, depth + 1) for item in value]
        return items if isinstance(value, list | tuple) else sorted(items, key=repr)
    return name_of(value)


def env_differences(stored: Record, present: Record) -> list[str]:
    """Names what differs between two results of `describe_env`."""
    before, now = stored["env_function"], present["env_function"]
    if before and before["arguments"] is None:  # Only its name was recorded.
        name = now["name"] if now else (present["env"] or {}).get("name", "ready-made")
        return value_differences({"the environment": before["name"]}, {"the environment": name})
    if not before and not stored["env"]:  # A ready-made environment left nothing to compare.
        return []
    was, given = _env_inputs(stored), _env_inputs(present)
    if before and now:
        was["the environment"] = before["name"].partition("(")[0]
        given["the environment"] = now["name"].partition("(")[0]
    elif stored["env"] and present["env"]:
        was["the environment"] = stored["env"]["name"]
        given["the environment"] = present["env"]["name"]
    return value_differences(was, given)


def _env_inputs(record: Record) -> Record:
    if function := record["env_function"]:
        return function["captured"] | function["arguments"]
    if factory := record["env"]:
        wrappers = {"env_wrappers": factory["wrappers"]} if factory["wrappers"] else {}
        return {name: recorded(value) for name, value in factory["kwargs"].items()} | wrappers
    return {}
