"""The `sidelong` entry point. Only the requested subcommand is imported, to keep start-up short."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import NoReturn
lazy from importlib.metadata import version

import sidelong
from sidelong.app.commands.console import print_message
from sidelong.app.errors import MediaError, StdoutClosed, UsageError
from sidelong.app.libraries import get_install_hint, load_window_libraries

COMMANDS = {
    "detect": "detect or mask faces in images, videos, directories and cameras, without a window",
    "eval": "evaluate models on labelled images",
    "train": "train a model on labelled images",
    "info": "describe a model, or this installation and its cameras",
}
EXIT_FAILURE, EXIT_USAGE, EXIT_INTERRUPTED = 1, 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv` (default: `sys.argv[1:]`) and return the exit status."""
    # Hardware transforms can delay opening a camera by 20 s on Windows. OpenCV reads this variable on import.
    os.environ.setdefault("OPENCV_VIDEOIO_MSMF_ENABLE_HW_TRANSFORMS", "0")
    warnings.filterwarnings("ignore", module="PIL")  # malformed metadata in images that decode correctly
    for name in "stdout", "stderr":
        if getattr(sys, name) is None:  # closed before start-up, or under pythonw
            setattr(sys, name, Path(os.devnull).open("w", encoding="utf-8"))  # noqa: SIM115
    try:
        return _dispatch_command(list(sys.argv[1:] if argv is None else argv))
    except KeyboardInterrupt:
        return _report_error("interrupted", EXIT_INTERRUPTED)
    except StdoutClosed:
        return 0
    except (ImportError, OSError) as error:
        if hint := get_install_hint(error):
            return _report_error(hint, EXIT_FAILURE)
        raise
    except UsageError as error:
        return _report_error(error, EXIT_USAGE)
    except (MediaError, sidelong.ModelError, sidelong.TrainingError) as error:
        return _report_error(error, EXIT_FAILURE)
    finally:
        for stream in sys.stdout, sys.stderr:
            try:
                stream.flush()
            except OSError:  # the interpreter's final flush would fail too, and change the exit status to 120
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _dispatch_command(argv: list[str]) -> int:
    name = argv.pop(0) if argv and argv[0] in COMMANDS else None
    command = import_module(f"sidelong.app.commands.{name or 'watch'}")
    parser = _build_parser(name)
    command.add_arguments(parser)
    args = parser.parse_intermixed_args(argv)
    if name is None:
        load_window_libraries()
    return int(command.run_command(args))


class _ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")


def _build_parser(name: str | None) -> _ArgumentParser:
    if name:
        return _ArgumentParser(f"sidelong {name}", description=f"{COMMANDS[name].capitalize()}.")
    command_list = "\n".join(f"  sidelong {command:8}{summary}" for command, summary in COMMANDS.items())
    parser = _ArgumentParser(
        "sidelong",
        description="Show detected faces in a window.",
        epilog=f"other commands, each with its own --help:\n{command_list}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    version_text = f"sidelong {version('sidelong')}"
    parser.add_argument("--version", action="version", version=version_text, help="show the version and exit")
    return parser


def _report_error(error: object, exit_status: int) -> int:
    print_message(str(error))
    return exit_status
