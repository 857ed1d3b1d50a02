"""The command `odavg`. Each subcommand is a module here, imported only when it is run."""

import gc
import logging
import os
import sys
from contextlib import suppress
from importlib import import_module
from typing import Any

import click

from odavg_stream.cli.console import ConsoleHandler, attach_handler
from odavg_stream.cli.redaction import redact_extra_arguments, redact_quoted_urls, redact_urls

logger = logging.getLogger(__name__)
_COMMANDS = {
    "demo": "Monitor and score example data, and show what was found.",
    "score": "Write each row of a file or pipe with its outlier score.",
    "watch": "Write only the incidents in a file, a growing log or a pipe.",
    "prometheus": "Write the incidents in the series of Prometheus queries.",
    "detect": "Find the most anomalous rows of whole files, with reasons.",
    "kafka": "Score the messages of a Kafka topic, with one model a key.",
    "serve": "Run the sources of a configuration file, with a dashboard and an API.",
    "status": "Print the open incident groups and the sources of a server or a state.",
    "feedback": "Say that an incident was real, false or missed.",
    "mute": "Add, list or remove the mute windows of a state.",
    "backup": "Copy a state consistently, also while it is in use.",
    "compile": "Fill the kernel cache, so that every command starts at once.",
}
_SIGINT_EXIT_CODE = 130  # what a shell reports after Ctrl-C
_COMPILE_NOTICE = "compiling for this machine; later runs start at once"


class _CommandError(click.ClickException):
    def __init__(self, message: str, exit_code: int = 1) -> None:
        super().__init__(message.replace("\n", " "))
        self.exit_code = exit_code  # type: ignore[misc]


class _PandasImportBlocker:
    """Saves start-up time: Arrow imports pandas, if installed, to test its inputs' types."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("this command does not use pandas", name=name)


class _LazyGroup(click.Group):
    def __call__(self, *args: Any, **settings: Any) -> Any:
        """Run as the process's entry point, as the installed script does."""
        uses_dask = any(argument.startswith("--dask") for argument in sys.argv)
        if sys.argv[1:2] in (["score"], ["watch"], ["detect"], ["prometheus"]) and not uses_dask:
            sys.meta_path.insert(0, _PandasImportBlocker())
        try:
            return super().__call__(*args, **settings)
        finally:
            gc.freeze()  # skips the garbage collection of every library's objects at exit

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        return import_module(f"{__name__}.{name}").command if name in _COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        arguments = ctx.meta["odavg.arguments"]
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            # The reader closed the pipe. Python's flush at exit would raise the error again.
            with suppress(OSError, ValueError):
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(0)
        except KeyboardInterrupt:
            ctx.exit(_SIGINT_EXIT_CODE)
        except click.UsageError as error:
            raise _make_usage_error(error, arguments) from None
        except OSError as error:
            # A second URL after --notify is taken for the input file.
            prefix = redact_urls(f"{error.filename}: ", arguments) if error.filename else ""
            raise _CommandError(prefix + (error.strerror or str(error))) from None
        except MemoryError as error:
            raise _CommandError(f"out of memory. {error}".strip()) from None
        except (ValueError, ImportError) as error:
            if os.environ.get("ODAVG_TRACEBACK"):
                raise
            raise _CommandError(redact_quoted_urls(str(error), arguments)) from None

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        arguments = ctx.meta["odavg.arguments"] = list(args)
        try:
            return super().parse_args(ctx, args)
        except click.exceptions.NoArgsIsHelpError:
            raise
        except click.UsageError as error:
            raise _make_usage_error(error, arguments) from None


def _make_usage_error(error: click.UsageError, arguments: list[str]) -> _CommandError:
    message = redact_urls(error.format_message(), arguments)
    return _CommandError(redact_extra_arguments(message, arguments), error.exit_code)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="odavg-stream", prog_name="odavg")
@click.pass_context
def main(ctx: click.Context) -> None:
    """Find outliers in event streams and tables."""
    arguments = ctx.meta["odavg.arguments"]
    ctx.with_resource(attach_handler("odavg_stream", ConsoleHandler(arguments)))
    if {"-h", "--help"}.isdisjoint(arguments):  # --help does not import numba
        from odavg_stream.core.jit import on_first_compile

        ctx.with_resource(on_first_compile(lambda: logger.info(_COMPILE_NOTICE)))
