"""Optional dependencies, imported where they are used."""

from importlib import import_module
from types import ModuleType


class MissingExtraError(ImportError):
    """An optional dependency is not installed. The message names the extra that installs it."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import and return `module`, or raise `MissingExtraError` naming the `extra` that has it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"this needs {error.name or module}, which comes with the extra {extra!r}: "
            f"pip install 'odavg-stream[{extra}]'",
            name=error.name,
        ) from error
