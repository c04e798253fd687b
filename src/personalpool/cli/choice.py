"""Which pool a command acts on."""

import os
from dataclasses import dataclass
from pathlib import Path

from personalpool import OptionError, PersonalPool
from personalpool.cli import console
from personalpool.spec.pool_spec import StartOptions
from personalpool.store.layout import DEFAULT_NAME, Layout
from personalpool.system.hints import Unpack

NAME_VARIABLE, DIR_VARIABLE = "PERSONALPOOL_NAME", "PERSONALPOOL_DIR"


@dataclass(frozen=True)
class Choice:
    flagged: Layout | None  # by --name or --dir

    @property
    def layout(self) -> Layout:
        return self.flagged or _from_variables() or Layout.locate(None, None)

    def refuse_with(self, flag: str) -> None:
        if self.flagged and self.flagged.name != DEFAULT_NAME:
            what = f"{flag} and a particular pool exclude each other."
            raise OptionError(what, remedy=f"Leave out {flag}, or else --name and --dir.")

    def open(self, **options: Unpack[StartOptions]) -> PersonalPool:
        self.point_out_another()
        return PersonalPool.open(self.layout.root, **options)

    def attach(self) -> PersonalPool:
        self.point_out_another()
        return PersonalPool.attach(self.layout.root)

    def point_out_another(self) -> None:
        """After `pool env -n x`, HTCondor's tools act on x, and a bare command does not."""
        config = os.environ.get("CONDOR_CONFIG")
        if self.flagged or _from_variables() or not config:
            return
        active = Layout(Path(config).absolute().parent)
        if active != self.layout and os.path.exists(active.manifest_file):
            setting = f"{NAME_VARIABLE}={active.name}" if active.name else DIR_VARIABLE
            console.say(
                f"This acts on the default pool, though CONDOR_CONFIG points at {active.label}."
                f" For that one, add `{active.flag}` or set {setting}.",
                "yellow",
            )


def _from_variables() -> Layout | None:
    name, directory = os.environ.get(NAME_VARIABLE), os.environ.get(DIR_VARIABLE)
    if name and directory:
        what = f"{NAME_VARIABLE} and {DIR_VARIABLE} are both set."
        raise OptionError(what, remedy=f"Run `unset {DIR_VARIABLE}`, or unset the other.")
    return Layout.locate(directory or None, name or None) if name or directory else None
