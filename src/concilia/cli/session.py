"""The frame around every command: its progress bar, its warnings, and how it fails."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from concilia.cli.options import in_options
from concilia.cli.signals import Stopped, stopping_cleanly
from concilia.errors import DataWarning, InputError
from concilia.files.faults import BadRowsError, DecimalMarkError, EncodingError

SYSTEM_ERROR, BAD_INPUT, FAILED_AUDIT, INTERRUPTED = 1, 2, 3, 130

_ADVICE: dict[type, str] = {
    BadRowsError: " Fix the file, or leave such rows out with --drop-bad-rows.",
    DecimalMarkError: " Say which mark is the decimal one, with --decimal . or --decimal ,",
    EncodingError: " Or name its encoding, as in --encoding Windows-1252.",
}


@dataclass
class Session:
    progress: Progress
    caught: list[warnings.WarningMessage]
    resources: ExitStack = field(default_factory=ExitStack)

    def step(self, doing: str, done: float | None = None) -> None:
        """Say what is under way and, if it is known, what share of the work lies behind."""
        (task,) = self.progress.task_ids
        self.progress.update(task, description=doing, total=done and 1, completed=done)

    def data_warnings(self) -> list[Warning]:
        return [w.message for w in self.caught if isinstance(w.message, DataWarning)]


@contextmanager
def session() -> Iterator[Session]:
    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    progress = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    progress.add_task("Starting", total=None)
    try:
        with (
            stopping_cleanly(),
            warnings.catch_warnings(record=True) as caught,
            progress,
            ExitStack() as resources,
        ):
            warnings.simplefilter("always", DataWarning)
            yield Session(progress, caught, resources)
    except Stopped as stop:
        raise _stop("Interrupted.", 128 + stop.args[0]) from None
    except KeyboardInterrupt:
        raise _stop("Interrupted.", INTERRUPTED) from None
    except (InputError, FileNotFoundError) as error:
        advice = _ADVICE.get(type(error), "")
        raise _stop(f"Error: {in_options(str(error))}{advice}", BAD_INPUT) from None
    except BrokenPipeError:
        raise  # The reader has seen enough, and typer leaves quietly.
    except (OSError, MemoryError) as error:
        raise _stop(f"Error: {str(error) or 'out of memory.'}", SYSTEM_ERROR) from None


def _stop(message: str, status: int) -> typer.Exit:
    from concilia.report.words import printable

    typer.echo(printable(message), err=True)
    return typer.Exit(status)
