"""Making one config file the process's own for a while."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from personalpool.htcondor import bindings, submit_in_24_0
from personalpool.system import environ


@dataclass
class _Saved:
    owner: SetCondorConfig
    undo: environ.Changes
    params: bindings.SavedParams


_stack: list[_Saved] = []


class SetCondorConfig:
    """Inside the block, `config_file` is the config of this process and of its children.

    Afterwards the environment and the bindings' config are exactly as before. Blocks may nest,
    and may end in any order, as they do in threads: the latest one that is still open applies.
    """

    def __init__(self, config_file: str | os.PathLike[str]) -> None:
        self.config_file = Path(config_file)
        self.previous_value: str | None = None
        self._path: Sequence[str] = ()

    def set(self) -> None:
        """Set `CONDOR_CONFIG`, and make the bindings load it.

        Raises `ConfigError` if they cannot.
        """
        with environ.lock:
            if bindings.imported() and str(self.config_file) not in bindings.trusted:
                bindings.trial_load(environ.for_pool(self.config_file, self._path))
            params = bindings.saved_params()
            changes = environ.changes_for(self.config_file, self._path, environ.current())
            undo = environ.apply(changes)
            self.previous_value = undo["CONDOR_CONFIG"]
            _stack.append(_Saved(self, undo, params))
            bindings.reload()
            if self._path and submit_in_24_0.is_affected(bindings.installed_version()):
                submit_in_24_0.mend_class(bindings.htcondor().Schedd, _has_a_pool)

    def unset(self) -> None:
        """Undo `set`."""
        with environ.lock:
            # `pool.use_config().unset()` undoes the `set` of an earlier object for the same file.
            mine = [saved for saved in _stack if saved.owner is self]
            mine = mine or [s for s in _stack if s.owner.config_file == self.config_file]
            if not mine:
                return
            index = next(i for i, saved in enumerate(_stack) if saved is mine[-1])
            saved = _stack.pop(index)
            if index < len(_stack):
                later = _stack[index]
                later.undo.update(saved.undo)
                later.params = saved.params
            else:
                environ.apply(saved.undo)
                bindings.reload(saved.params)

    def __enter__(self) -> SetCondorConfig:
        self.set()
        return self

    def __exit__(self, exc_type: object, exc_val: object, exc_tb: object) -> None:
        self.unset()


def for_pool(config_file: Path, path: Sequence[str]) -> SetCondorConfig:
    """An activation of a pool's checked config, which also puts its tools on PATH."""
    if config_file.exists():
        bindings.trusted.add(str(config_file))
    activation = SetCondorConfig(config_file)
    activation._path = path
    return activation


def latest_config() -> str | None:
    """The config file of the latest open block, whatever has been done to the environment."""
    with environ.lock:
        return str(_stack[-1].owner.config_file) if _stack else None


def _has_a_pool() -> bool:
    with environ.lock:
        return bool(_stack and _stack[-1].owner._path)


def _is_active(activation: SetCondorConfig, *, on_top: bool = False) -> bool:
    with environ.lock:
        return any(saved.owner is activation for saved in (_stack[-1:] if on_top else _stack))


class Activations:
    """The times that one pool object has made its config the process's own."""

    def __init__(self, make: Callable[[], SetCondorConfig]) -> None:
        self._make = make
        self._standing: SetCondorConfig | None = None  # lasts until a `with` block takes it over
        self._blocks: list[SetCondorConfig] = []

    @property
    def depth(self) -> int:
        """How many `with` blocks are open."""
        return len(self._blocks)

    def activate(self) -> SetCondorConfig:
        if self._standing is None or not _is_active(self._standing, on_top=True):
            self.deactivate()
            self._standing = self._make()
            self._standing.set()
        return self._standing

    def deactivate(self) -> None:
        if self._standing and _is_active(self._standing):
            self._standing.unset()
        self._standing = None

    def enter_block(self) -> None:
        self._blocks.append(self.activate())
        self._standing = None

    def leave_block(self) -> None:
        if self._blocks:
            self._blocks.pop().unset()


def refresh(config_file: Path) -> None:
    """Let the bindings see a config file that has been rewritten, if it is the active one."""
    with environ.lock:
        if os.environ.get("CONDOR_CONFIG") == str(config_file):
            bindings.trusted.add(str(config_file))
            bindings.reload()
