"""The `paretotta` command. Each subcommand imports its dependencies when it runs, so that --help is fast."""

import atexit
import gc
import os
import sys
import warnings

import typer

from paretotta.datasets.errors import DataError
from paretotta.methods.errors import MethodError
from paretotta.orchestrator.errors import ExecutionError, StudyError
from paretotta.orchestrator.system.memory import raise_gc_threshold

from . import data, doctor, listing, outputs, studies, train
from .arguments import Verbose
from .terminal import log_to_stderr, print_message

# By Typer's convention, a command has the name of its function.
app = typer.Typer(
    help="Exact, fast and seeded experiments on Pareto-optimal test-time adaptation.\n\nExample: paretotta run demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (studies.run, studies.search, outputs.report, outputs.status, outputs.sync, train.train, doctor.doctor):
    app.command()(command)
app.command("list")(listing.list_names)
app.command()(listing.schema)
app.add_typer(data.app, name="data")


@app.callback()
def _configure_logging(context: typer.Context, verbose: Verbose = False) -> None:
    context.with_resource(log_to_stderr())


def _skip_final_collection() -> None:
    """Prevent the garbage collection at interpreter shutdown, which takes over a second once torch is loaded."""
    gc.freeze()
    # Extensions built with nanobind, such as Triton, would report every frozen object as a leak.
    sys.stderr.flush()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def main() -> None:
    """Run the command line, and exit with status 1 and one message after an error that the user can fix."""
    raise_gc_threshold()
    # Registered first, so that it runs after the exit handlers of the libraries and of the user's code.
    atexit.register(_skip_final_collection)
    # timm calls a deprecated part of torch, which users cannot change.
    warnings.filterwarnings("ignore", category=FutureWarning, module=r"torch\.jit")
    # A character that the terminal cannot encode, such as ±, must not raise during a sweep.
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        app()
    except (StudyError, DataError, MethodError, ExecutionError, OSError) as error:
        print_message(f"error: {error}")
        sys.exit(1)
