"""Where a pool keeps its files."""

from __future__ import annotations

import os
import re
import shlex
import tempfile
from dataclasses import dataclass
from pathlib import Path

from personalpool.errors import OptionError
from personalpool.keeper.contents import OWNER_FILE
from personalpool.spec.names import check_name
from personalpool.system.identity import home

DEFAULT_NAME = "default"
TEMPORARY_PREFIX = "personalpool-"
# Who writes a log in every pool.
DAEMON_NAMES = (
    "master",
    "collector",
    "negotiator",
    "schedd",
    "shadow",
    "startd",
    "starter",
    "keeper",
)

# Every pool has these, also one of htcondor2.personal.
COMMON_SUBDIRECTORIES = (
    "execute",
    "lock",
    "log",
    "run",
    "spool",
    "passwords.d",
    "tokens.d",
    "system_tokens.d",
)
SUBDIRECTORIES = (*COMMON_SUBDIRECTORIES, "jobs.d", "tools.d")


def default_dir() -> Path:
    return home().absolute() / ".condor" / "personal"


def named_pools_dir() -> Path:
    return default_dir().with_name("pools")


@dataclass(frozen=True)
class Layout:
    """The paths of one pool."""

    root: Path

    @classmethod
    def locate(cls, local_dir: str | os.PathLike[str] | None, name: str | None) -> Layout:
        if local_dir is not None and name is not None:
            raise OptionError(
                "A pool has a name or a directory, not both.", remedy="Leave one of them out."
            )
        if local_dir is None:
            named = name is not None and check_name(name) != DEFAULT_NAME
            local_dir = named_pools_dir() / str(name) if named else default_dir()
        root = Path(os.path.expanduser(local_dir)).absolute()
        if found := re.search(r"\$\w*\(|[\x00-\x1f\x7f\ud800-\udfff]|[\s\\]$", str(root)):
            raise OptionError(
                f"HTCondor cannot use the directory {str(root)!r}.",
                [f"Its config language has no way to write {found[0]!r} there."],
                "Choose another directory.",
            )
        return cls(root)

    @classmethod
    def new_temporary(cls) -> Layout:
        return cls(Path(tempfile.gettempdir(), TEMPORARY_PREFIX + os.urandom(6).hex()))

    @property
    def is_temporary(self) -> bool:
        """Whether it has a name such as `new_temporary` gives."""
        return bool(re.fullmatch(rf"{TEMPORARY_PREFIX}[0-9a-f]{{12}}", self.root.name))

    @property
    def name(self) -> str | None:
        """The pool's name; None for a pool that is known only by its directory."""
        if self.root == default_dir():
            return DEFAULT_NAME
        return self.root.name if self.root.parent == named_pools_dir() else None

    @property
    def label(self) -> str:
        """How a message refers to the pool, in the middle of a sentence."""
        if self.name == DEFAULT_NAME:
            return "the default pool"
        return f"the pool {self.name!r}" if self.name else f"the pool in {self.root}"

    @property
    def subject(self) -> str:
        """`label`, at the start of a sentence."""
        return self.label[0].upper() + self.label[1:]

    def command(self, verb: str) -> str:
        """The command line that applies `verb` to this pool."""
        if self.name == DEFAULT_NAME:
            return f"pool {verb}"
        return f"pool {verb} {self.flag}"

    @property
    def after_failure(self) -> str:
        """What to do about a pool that has failed."""
        return f"Run `{self.command('up')}` again. More: {self.command('logs --problems')}"

    @property
    def flag(self) -> str:
        return f"-n {self.name}" if self.name else f"-d {shlex.quote(str(self.root))}"

    @property
    def config_file(self) -> Path:
        return self.root / "condor_config"

    @property
    def manifest_file(self) -> Path:
        return self.root / "pool.json"

    @property
    def owner_file(self) -> Path:
        return self.root / OWNER_FILE

    @property
    def log_dir(self) -> Path:
        return self.root / "log"

    @property
    def run_dir(self) -> Path:
        return self.root / "run"

    @property
    def jobs_dir(self) -> Path:
        return self.root / "jobs.d"

    @property
    def tools_dir(self) -> Path:
        return self.root / "tools.d"

    @property
    def queue_file(self) -> Path:
        return self.root / "spool" / "job_queue.log"

    @property
    def signing_key_file(self) -> Path:
        return self.root / "passwords.d" / "POOL"

    @property
    def token_file(self) -> Path:
        return self.root / "tokens.d" / "head"


def known_pools() -> list[Layout]:
    """The default pool and the named ones, where they exist."""
    layouts = map(Layout, [default_dir(), *sorted(named_pools_dir().glob("*"))])
    return [
        layout
        for layout in layouts
        if os.path.exists(layout.manifest_file) or os.path.exists(layout.config_file)
    ]
