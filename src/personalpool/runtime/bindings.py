"""The only module that imports `htcondor2` and `classad2`, and only when they are needed.

The bindings keep one config for the whole process, load it when they are imported, and exit the
interpreter if it has an error. Everything here works around those three facts.
"""

from __future__ import annotations

import contextlib
import functools
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from personalpool.errors import ConfigError
from personalpool.runtime import environ

NEUTRAL_CONFIG = str(Path(__file__).with_name("neutral.conf"))
_MACHINE_CONFIGS = (
    "/etc/condor/condor_config",
    "/usr/local/etc/condor_config",
    "~condor/condor_config",
)

# Config files that are known to load, which spares them the trial in a subprocess.
trusted = {os.devnull, "ONLY_ENV"}


@functools.cache
def installed_version() -> str:
    import importlib.metadata

    try:
        return importlib.metadata.version("htcondor")
    except importlib.metadata.PackageNotFoundError:
        return "0"


def classad() -> Any:
    htcondor()  # classad2 would import it, unguarded
    import classad2

    return classad2


def imported() -> bool:
    return "htcondor2" in sys.modules


def htcondor() -> Any:
    with environ.lock:
        if not imported():
            with _loadable_config():
                import htcondor2  # noqa: F401
        return sys.modules["htcondor2"]


def trial_load(env: Mapping[str, str]) -> None:
    """Raise if the config that `env` selects would end or stall the interpreter."""
    config = env.get("CONDOR_CONFIG", "the machine's config")
    try:
        command = [sys.executable, "-c", "import htcondor2"]
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=10)
        problems = done.stderr.strip().splitlines()[:3] or ["?"] if done.returncode else []
    except subprocess.TimeoutExpired:
        problems = ["Loading it took over 10 s. Does the host name resolve?"]
    if problems:
        raise ConfigError(f"HTCondor cannot load {config}.", problems, "Correct the file.")


@functools.cache
def _loads(env: frozenset[tuple[str, str]], modified: tuple[float, ...]) -> bool:
    """Whether the present config loads. The arguments only say when to try it again."""
    try:
        trial_load(environ.current())
    except ConfigError:
        return False
    return True


@contextlib.contextmanager
def _loadable_config() -> Iterator[None]:
    """Leave the environment's config in force if it loads, or else a neutral one."""
    env = environ.current()
    config = env.get("CONDOR_CONFIG")
    candidates = [config] if config else map(os.path.expanduser, _MACHINE_CONFIGS)
    modified = tuple(os.path.getmtime(path) for path in candidates if os.path.exists(path))
    relevant = frozenset(item for item in env.items() if "CONDOR" in item[0].upper())
    usable = config == "ONLY_ENV" or (
        bool(modified) and (config in trusted or _loads(relevant, modified))
    )
    undo = environ.apply({} if usable else {"CONDOR_CONFIG": NEUTRAL_CONFIG})
    try:
        yield
    finally:
        environ.apply(undo)


def snapshot() -> dict[str, str] | None:
    """The bindings' config, with whatever the program has assigned to `htcondor2.param`."""
    return _values() if imported() else None


def reload(saved: Mapping[str, str] | None = None) -> None:
    """Follow a change of the environment, and bring back a snapshot that was taken under it."""
    if not imported():
        return
    module = htcondor()
    with _loadable_config():
        module.reload_config()
    if saved is not None:
        loaded = _values()
        for key in saved.keys() | loaded.keys():
            if saved.get(key) != loaded.get(key):
                module.param[key] = saved.get(key, "")


def _values() -> dict[str, str]:
    return {key: value for key in htcondor().param if (value := _value(key))}


def _value(key: str) -> str:
    """`param` returns numbers and booleans as such, but takes only text."""
    value = htcondor().param.get(key)
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def schedd(address: str, version: str, settings: Mapping[str, str]) -> Any:
    location = classad().ClassAd({"MyAddress": address, "CondorVersion": version})
    return _bound_to(settings, htcondor().Schedd(location))


def collector(address: str, settings: Mapping[str, str]) -> Any:
    return _bound_to(settings, htcondor().Collector(address))


def _bound_to(settings: Mapping[str, str], client: Any) -> Any:
    """Make each call on a stock object use its pool's client settings, whatever is loaded."""

    def bind(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def call(*args: Any, **kwargs: Any) -> Any:
            param = htcondor().param
            with environ.lock:
                undo = {k: old for k, new in settings.items() if (old := _value(k)) != new}
                param.update({key: settings[key] for key in undo})
                try:
                    return method(*args, **kwargs)
                finally:
                    param.update(undo)

        return call

    for name, member in vars(type(client)).items():
        if callable(member) and not name.startswith("_"):
            setattr(client, name, bind(getattr(client, name)))
    return client
