"""What the binaries share: parsing, help, and errors as one line."""

import logging
import sys
import textwrap
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path

from absl import flags as absl_flags

from tfagents_lite.errors import UserError

DEEPEST_FLAGFILE = 16


def _expanded(arguments: list[str], depth: int = 0) -> Iterator[str]:
    """Reads flagfiles. absl's own reader takes a byte-order mark for part of the first flag."""
    remaining = iter(arguments)
    for argument in remaining:
        name, equals, value = argument.partition("=")
        if name not in ("--flagfile", "-flagfile"):
            yield argument
            continue
        path = Path(value if equals else next(remaining, ""))
        if depth > DEEPEST_FLAGFILE:
            raise UserError(f"The flagfile {path} includes itself.")
        try:
            lines = [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines()]
        except UnicodeDecodeError:
            raise UserError(f"The flagfile {path} is not UTF-8 text. Save it as UTF-8.") from None
        kept = [line for line in lines if line and not line.startswith(("#", "//"))]
        for line in kept:
            if not line.startswith("-") or len(line.partition("=")[0].split()) > 1:
                raise UserError(f"{path} needs one --flag=value a line, but holds {line!r}.")
        yield from _expanded(kept, depth + 1)


def _help(text: str, flags: absl_flags.FlagValues) -> str:
    lines = [text.strip()]
    for section, members in flags.flags_by_module_dict().items():
        lines += ["", "Flags:" if "." in section or "/" in section else f"{section}:"]
        for flag in members:
            shown = str(flag.default_as_str).strip("'") if flag.default else ""
            meaning = flag.help.partition(";\n    repeat")[0] + (shown and f" Default: {shown}.")
            head = f"  --{'[no]' if flag.boolean else ''}{flag.name} ".ljust(32)
            lines.append(
                textwrap.fill(meaning, 100, initial_indent=head, subsequent_indent=" " * 32)
            )
    return "\n".join(lines)


def run(
    program: Callable[[list[str]], None],
    flags: absl_flags.FlagValues,
    add_flags: Callable[[absl_flags.FlagValues, list[str]], None] | None = None,
) -> None:
    """Parses the command line, and calls `program` with the arguments that are not flags.

    `add_flags` defines the flags that depend on the arguments, such as an algorithm's settings.
    """
    log = logging.getLogger("tfagents_lite")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        arguments = list(_expanded(sys.argv[1:]))
        if add_flags:
            add_flags(flags, arguments)
        if {"--help", "-h"} & set(sys.argv):
            print(_help(sys.modules[program.__module__].__doc__ or "", flags))
            return
        program(flags([sys.argv[0], *arguments])[1:])
    except (UserError, absl_flags.Error, OSError) as error:
        if isinstance(error, UserError) and (cause := error.unexpected_cause()):
            traceback.print_exception(cause)
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(130)


def require_flags(flags: absl_flags.FlagValues, arguments: list[str], *names: str) -> None:
    """For the binaries that take nothing but flags."""
    if arguments:
        raise UserError(f"{arguments[0]!r} is not a flag. Write --name=value.")
    for name in names:
        if not flags[name].value:
            raise UserError(f"--{name} is needed. See --help.")
