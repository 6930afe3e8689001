"""What the command-line programs share: parsing, --help, and one-line errors."""

import logging
import sys
import textwrap
import traceback
from collections.abc import Callable

from absl import flags as absl_flags

from tfagents_lite.bin import flagfiles
from tfagents_lite.errors import UserError


def _help(text: str, flags: absl_flags.FlagValues) -> str:
    lines = [text.strip()]
    for section, section_flags in flags.flags_by_module_dict().items():
        lines += ["", "Flags:" if "." in section or "/" in section else f"{section}:"]
        for flag in section_flags:
            default = str(flag.default_as_str).strip("'") if flag.default else ""
            help_text = flag.help.partition(";\n    repeat")[0] + (
                default and f" Default: {default}."
            )
            head = f"  --{'[no]' if flag.boolean else ''}{flag.name} ".ljust(32)
            lines.append(
                textwrap.fill(help_text, 100, initial_indent=head, subsequent_indent=" " * 32)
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
        arguments = list(flagfiles.expand(sys.argv[1:], flags))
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
    """Refuses positional arguments, and requires that the named flags are set."""
    if arguments:
        raise UserError(f"{arguments[0]!r} is not a flag. Write --name=value.")
    for name in names:
        if not flags[name].value:
            raise UserError(f"--{name} is needed. See --help.")
