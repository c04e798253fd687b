"""Everything that a start needs."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Collection
from dataclasses import dataclass, field

from personalpool.control.snapshot import Snapshot
from personalpool.install import find
from personalpool.install.runtime import Runtime
from personalpool.spec import toml_profile
from personalpool.spec.pool_spec import PoolSpec
from personalpool.state import PersonalPoolState
from personalpool.store import directory, issuer
from personalpool.store.directory import Manifest
from personalpool.store.layout import Layout
from personalpool.system.identity import user_name

START_TIMEOUT = 60
STOP_TIMEOUT = 10

EVERY_OPTION = frozenset(option.name for option in dataclasses.fields(PoolSpec))
# What a reset forgets. A worker stays a worker.
CHOSEN_OPTIONS = EVERY_OPTION - {"head", "worker_name"}
# A program written for htcondor2.personal expects the config that it passes, alone.
CONFIG_OPTIONS = frozenset({"config", "raw_config", "raw_config_file"})


def new_author() -> str:
    return os.urandom(8).hex()


@dataclass(frozen=True)
class StartRequest:
    layout: Layout
    spec: PoolSpec  # as given; the remembered options fill the gaps
    start_timeout: float = START_TIMEOUT
    stop_timeout: float | None = None  # None: that of the running pool, or else the default
    temporary: bool = False
    forget: Collection[str] = ()  # remembered options that do not apply
    author: str = field(default_factory=new_author)

    def wrote(self, snapshot: Snapshot) -> bool:
        """Whether the config on disk is this request's, and has not been started yet."""
        initialized = snapshot.state is PersonalPoolState.INITIALIZED
        return initialized and snapshot.record.author == self.author

    def options(self) -> PoolSpec:
        """The given options and the remembered ones that apply."""
        manifest = directory.read_manifest(self.layout)
        return self.spec.over(manifest.spec.without(self.forget) if manifest else PoolSpec())

    def remembered_in(self, stored: Manifest) -> Manifest:
        """What the pool remembers once this start has succeeded."""
        if self.forget == EVERY_OPTION:  # a failed restart is going back to the last run's options
            return stored
        spec = self.options().without(["runtime"])
        config_is_programs = self.forget == CONFIG_OPTIONS
        told = {name: getattr(stored.spec, name) for name in CONFIG_OPTIONS}
        if config_is_programs and any(told.values()) and not stored.config_is_programs:
            # The program runs without what `pool up` was told, and must not erase that.
            spec, config_is_programs = dataclasses.replace(spec, **told), False
        return dataclasses.replace(stored, spec=spec, config_is_programs=config_is_programs)

    def resolve(self) -> tuple[PoolSpec, Runtime]:
        """With those of its profile too."""
        if uid := os.geteuid():
            user_name(uid)  # first: such a user seldom has a home that could hold a runtime
        manifest = directory.read_manifest(self.layout)
        spec = toml_profile.beneath(self.options())
        if spec.tokens:
            issuer.require_packages()
        last = manifest.runtime if manifest and "runtime" not in self.forget else None
        runtime = find.find(spec.runtime, last)
        return dataclasses.replace(spec, runtime=str(runtime.root)), runtime
