"""`odavg compile`."""

import logging

import click


@click.command("compile")
def command() -> None:
    """Compile the kernels of every command into the cache, so that later runs start at once.

    Run it after installing, such as in the build of a container image. NUMBA_CACHE_DIR moves
    the cache out of the installed package.
    """
    from odavg_stream.jobs.compile import compile_kernels

    logging.disable(logging.WARNING)  # the jobs' messages are about generated inputs
    try:
        for step in compile_kernels():
            click.echo(f"compiling {step}", err=True)
    finally:
        logging.disable(logging.NOTSET)
