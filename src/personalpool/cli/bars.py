"""Progress bars, on stderr."""

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from personalpool.cli import console, terminal


class Bar:
    """One bar, which is drawn only on a terminal, and leaves no trace."""

    def __init__(self) -> None:
        self._progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            console=terminal.rich(stderr=True),
            transient=True,
            redirect_stdout=False,
            disable=not console.is_terminal(stderr=True),
        )
        self._task = self._progress.add_task("", total=None)

    def update(self, label: str, done: int, total: int | None) -> None:
        self._progress.tasks[0].total = total or None  # `update` cannot take a total away
        self._progress.update(self._task, description=console.plain(label), completed=done)
        if not self._progress.live.is_started:
            self._progress.start()

    def close(self) -> None:
        if self._progress.live.is_started:
            self._progress.stop()
