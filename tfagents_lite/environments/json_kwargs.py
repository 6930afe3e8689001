"""Keyword arguments for environments and wrappers, given as JSON on a command line."""

import inspect
import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tfagents_lite.errors import UserError

_DTYPES = tuple(np.sctypeDict)


def parse_kwargs(text: str, source: str) -> dict[str, Any]:
    """Parses a JSON object. `source` is the flag or wrapper that an error names."""
    expected = f'{source} takes a JSON object such as {{"size": 4}}, but is {text!r}.'
    try:
        kwargs = json.loads(text)
    except json.JSONDecodeError as error:
        raise UserError(f"{expected} At character {error.pos + 1}: {error.msg}.") from None
    if not isinstance(kwargs, dict):
        raise UserError(expected)
    return kwargs


def convert_kwargs(function: Callable[..., Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Turns JSON's lists into tuples or arrays, and text into a dtype, where `function` asks."""
    converted = dict(kwargs)
    for name, parameter in (_parameters(function) or {}).items():
        # As text, since a library's annotations may name what only a type checker imports.
        annotation = str(parameter.annotation).lower()
        if name == "dtype" and "str" not in annotation and kwargs.get(name) in _DTYPES:
            converted[name] = np.dtype(kwargs[name]).type
        elif isinstance(kwargs.get(name), list) and "list" not in annotation:
            if "tuple" in annotation or isinstance(parameter.default, tuple):
                converted[name] = tuple(kwargs[name])
            elif "ndarray" in annotation:
                converted[name] = np.array(kwargs[name])
    return converted


def accepts_keyword(function: Callable[..., Any], name: str) -> bool:
    """Whether `function` may be called with this keyword argument."""
    parameters = _parameters(function)
    if parameters is None or name in parameters:
        return True
    return any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())


def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter] | None:
    try:
        return inspect.signature(function).parameters
    except ValueError:  # Compiled code may have no signature.
        return None
