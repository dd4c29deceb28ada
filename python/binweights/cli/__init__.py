"""The `binweights` command."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from importlib import import_module

from .._version import __version__
from ..errors import BinweightsError
from .terminal import Parser, say

_COMMANDS = os.path.join(os.path.dirname(__file__), "commands")
_FOLDERS = {"include": "the C++ headers", "cmake": "the CMake package"}


def main(argv: Sequence[str] | None = None) -> int:
    """Exit status: 0 success, 1 a difference was found, 2 the job could not be done."""
    words = list(sys.argv[1:] if argv is None else argv)
    # Idle BLAS threads spin after NumPy's import, on the cores that the engine needs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        status = _run(words)
        sys.stdout.flush()
        return status
    except BinweightsError as error:
        say(f"binweights: {error}", sys.stderr)
    except MemoryError:
        say("binweights: out of memory.", sys.stderr)
    except KeyboardInterrupt:
        say("binweights: interrupted.", sys.stderr)
        return 130
    except OSError as error:
        if error.filename is None:  # Standard output failed; its final flush must not fail again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return 141
        say(f"binweights: {error}", sys.stderr)
    return 2


def _run(words: list[str]) -> int:
    parser = Parser(prog="binweights", description="Get trained weights onto a device.")
    parser.add_argument("--version", action="version", version=f"binweights {__version__}")
    for name, content in _FOLDERS.items():
        parser.add_argument(
            f"--{name}-dir",
            action="store_const",
            const=name,
            dest="package_folder",
            help=f"print the folder of {content}",
        )
    commands = parser.add_subparsers(metavar="COMMAND")
    names = sorted(n[:-3] for n in os.listdir(_COMMANDS) if n[0].isalpha() and n.endswith(".py"))
    # Only the command that is run gets imported.
    for name in words[:1] if words and words[0] in names else names:
        module = import_module(f".commands.{name}", __name__)
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run, parser=command)
    parser.set_defaults(parser=parser)
    arguments, unknown = parser.parse_known_args(words)
    if unknown:
        arguments.parser.refuse(unknown)
    if arguments.package_folder:
        from .. import _core

        # Beside the extension, which is not beside this file in an editable install.
        print(os.path.join(os.path.dirname(_core.__file__), arguments.package_folder))
        return 0
    if "run" not in arguments:
        parser.print_help(sys.stderr)
        return 2
    return int(arguments.run(arguments))
