"""The only module that imports `htcondor2` and `classad2`, and only when they are needed.

The bindings keep one config for the whole process, load it when they are imported, and exit the
interpreter if it has an error. Everything here works around those three facts.
"""

from __future__ import annotations

import contextlib
import functools
import glob
import os
import signal
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from personalpool.errors import ConfigError, PoolTimeoutError
from personalpool.htcondor import submit_in_24_0
from personalpool.system import environ, shortages
from personalpool.system.spawning import subprocess

NEUTRAL_CONFIG = str(Path(__file__).with_name("neutral.conf"))
NO_POOL_CONFIG = str(Path(__file__).with_name("no_pool.conf"))
# The attribute of a client or an ad that says whether it may lead to the machine's own HTCondor.
STALE = "_personalpool_stale"
_MACHINE_CONFIGS = (
    "/etc/condor/condor_config",
    "/usr/local/etc/condor_config",
    "~condor/condor_config",
)

# A config is to blame for a slow load only if that takes CPU time, which ITIMER_PROF counts.
_TRIAL_CPU_SECONDS = 5
_TRIAL = (
    f"import signal; signal.setitimer(signal.ITIMER_PROF, {_TRIAL_CPU_SECONDS}); import htcondor2"
)
_TRIAL_SECONDS = 120
_OPTIONAL_TRIAL_SECONDS = 10  # for a config that a neutral one can stand in for

SavedParams = dict[str, dict[str, str]]  # by module

# Config files that are known to load, which spares them the trial in a subprocess.
trusted = {os.devnull, "ONLY_ENV", NO_POOL_CONFIG}


@functools.cache
def installed_version() -> str:
    """From the name of its metadata. Importing importlib.metadata would add 30 ms to a start."""
    names = (
        name for entry in sys.path for name in glob.glob("htcondor-[0-9]*-info", root_dir=entry)
    )
    return Path(next(names, "htcondor-0")).stem.split("-")[1]


def classad() -> Any:
    htcondor()  # classad2 would import it, unguarded
    import classad2

    return classad2


def parse_ads(text: str) -> list[Any]:
    """What a tool prints for `-long:new`."""
    holder = classad().ClassAd(f"[ads = {text.strip() or '{}'}]")
    return [classad().ClassAd(str(ad)) for ad in holder["ads"]]  # in 23.10 they die with the holder


def imported() -> list[Any]:
    """The bindings that the program has loaded. Wheels before 25 also have the first ones."""
    modules = (sys.modules.get(name) for name in ("htcondor2", "htcondor"))
    return [module for module in modules if isinstance(module, ModuleType) and _is_real(module)]


def _is_real(module: ModuleType) -> bool:
    """Not a project's own stand-in of the same name."""
    return hasattr(module, "reload_config") and hasattr(module, "param")


def htcondor() -> Any:
    with environ.lock:
        if "htcondor2" not in sys.modules:
            with _loadable_config():
                import htcondor2  # noqa: F401
        return sys.modules["htcondor2"]


def trial_load(env: Mapping[str, str], timeout: float = _TRIAL_SECONDS) -> None:
    """Raise if the config that `env` selects would end or stall the interpreter."""
    config = env.get("CONDOR_CONFIG", "the machine's config")
    subject = f"HTCondor cannot load {config}"
    command = [sys.executable, "-c", _TRIAL]
    try:
        with shortages.explained(subject):
            done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=timeout)
    except subprocess.TimeoutExpired:
        raise PoolTimeoutError(
            f"HTCondor was kept waiting for {timeout:g} s as it loaded {config}.",
            ["The machine is overloaded, or a disk, a name server or an included command hangs."],
            "Check that this machine's name resolves, and try again.",
        ) from None
    if done.returncode == -signal.SIGPROF:
        remedy = "Look for macros that refer to each other."
        raise ConfigError(f"{subject} in {_TRIAL_CPU_SECONDS} s of CPU time.", remedy=remedy)
    if done.returncode:
        problems = done.stderr.strip().splitlines()[:3]
        raise shortages.reported_in(done.stderr, subject) or ConfigError(f"{subject}.", problems)


@functools.cache
def _loads(env: frozenset[tuple[str, str]], modified: tuple[float, ...]) -> bool:
    """Whether the present config loads. The arguments only say when to try it again."""
    try:
        trial_load(environ.current(), _OPTIONAL_TRIAL_SECONDS)
    except (ConfigError, PoolTimeoutError):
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
    changes = {} if usable else {"CONDOR_CONFIG": NEUTRAL_CONFIG}
    undo = environ.apply(changes | {"PERSONALPOOL_QUIET": "true"})  # see no_pool.conf
    try:
        yield
    finally:
        environ.apply(undo)


def saved_params() -> SavedParams:
    """The bindings' config, with whatever the program has assigned to their `param`."""
    return {module.__name__: _values(module) for module in imported()}


def reload(saved: SavedParams | None = None) -> None:
    """Follow a change of the environment, and bring back what was saved under it."""
    if not (modules := imported()):
        return
    with _loadable_config():
        for module in modules:
            module.reload_config()
    for module in modules:
        if saved and (wanted := saved.get(module.__name__)):
            loaded = _values(module)
            for key in wanted.keys() | loaded.keys():
                if wanted.get(key) != loaded.get(key):
                    module.param[key] = wanted.get(key, "")


def _values(module: Any) -> dict[str, str]:
    return {key: value for key in module.param.keys() if (value := _value(module, key))}  # noqa: SIM118


def _value(module: Any, key: str) -> str:
    """`param` returns numbers and booleans as such, but takes only text."""
    value = module.param.get(key)
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)


def schedd(address: str, version: str, settings: Mapping[str, str]) -> Any:
    location = classad().ClassAd({"MyAddress": address, "CondorVersion": version})
    client = _bound_to(settings, htcondor().Schedd(location))
    if submit_in_24_0.is_affected(installed_version()):
        client.submit = submit_in_24_0.mended(client.submit, lambda: True)
    return client


def collector(address: str, settings: Mapping[str, str]) -> Any:
    return _bound_to(settings, htcondor().Collector(address))


def _bound_to(settings: Mapping[str, str], client: Any) -> Any:
    """Make each call on a stock object use its pool's client settings, whatever is loaded."""

    def bind(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def call(*args: Any, **kwargs: Any) -> Any:
            module = htcondor()
            with environ.lock:
                present = {key: _value(module, key) for key in settings}
                undo = {key: old for key, old in present.items() if old != settings[key]}
                module.param.update({key: settings[key] for key in undo})
                try:
                    return method(*args, **kwargs)
                finally:
                    module.param.update(undo)

        return call

    vars(client)[STALE] = False
    for name, member in vars(type(client)).items():
        if callable(member) and not name.startswith("_"):
            setattr(client, name, bind(getattr(client, name)))
    return client
