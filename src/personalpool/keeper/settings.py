"""The settings of a pool's config that personalpool itself uses, as HTCondor has expanded them."""

from __future__ import annotations

import os
import re

# What the bindings need in order to talk to a pool whose config they have not loaded.
_CLIENT_KEYS = (
    "SEC_CLIENT_AUTHENTICATION",
    "SEC_CLIENT_AUTHENTICATION_METHODS",
    "SEC_TOKEN_DIRECTORY",
    "SEC_FS_ENFORCE_CHANNEL_BINDING",
    "TOOL.SEC_FS_ENFORCE_CHANNEL_BINDING",
    "TOOL.SEC_DEFAULT_SESSION_DURATION",
    "JOB_DEFAULT_REQUESTDISK",
    "FILESYSTEM_DOMAIN",
    "UID_DOMAIN",
)
_DIRECTORY_KEYS = ("EXECUTE", "LOCK", "LOG", "RUN", "SPOOL")
_OTHER_KEYS = (
    "ARCH",
    "COLLECTOR_HOST",
    "DAEMON_LIST",
    "EVENT_LOG",
    "EVENT_LOG_FORMAT_OPTIONS",
    "EVENT_LOG_MAX_SIZE",
    "FILETRANSFER_PLUGINS",
    "FLOCK_TO",
    "HISTORY",
    "JOB_QUEUE_LOG",
    "LOCAL_DIR",
    "MACHINEMAXVACATETIME",
    "PERSONALPOOL_CLIENT_DOMAIN",
    "PERSONALPOOL_FRAGMENTS",
    "PERSONALPOOL_MACHINES",
    "PERSONALPOOL_SHARED",
    "PERSONALPOOL_URLS",
    "PERSONALPOOL_USER",
    "PERSONALPOOL_VACATE_SECONDS",
    "PERSONALPOOL_VACATE_TIME",
    "SCHEDD_DAEMON_AD_FILE",
    "STARTER_JOB_ENVIRONMENT",
    "SYSTEM_MAX_RELEASES",
    "USER_JOB_WRAPPER",
)
# The settings of named schedds and machines.
_PART_KEY = re.compile(r"PERSONALPOOL_(NAME|KIND|CONFIG)_|POOL_(SCHEDD|STARTD)_\d+_")


def role(daemon: str) -> str:
    """What a daemon is. A pool's second schedd is POOL_SCHEDD_2 in DAEMON_LIST, and a SCHEDD."""
    part = re.fullmatch(r"POOL_(SCHEDD|STARTD)_\d+", daemon)
    return part[1] if part else daemon


class Settings:
    """A setting without a value is an empty string. A `daemon` is an entry of DAEMON_LIST."""

    def __init__(self, values: dict[str, str]) -> None:
        self._values = values
        get = values.get
        listed = re.findall(r"[^,\s]+", get("DAEMON_LIST", "").upper())
        self.daemons: list[str] = list(dict.fromkeys(["MASTER", *listed]))
        self.schedds = [daemon for daemon in self.daemons if role(daemon) == "SCHEDD"]
        self.startds = [daemon for daemon in self.daemons if role(daemon) == "STARTD"]
        # No daemon makes these directories, so they must exist before the master starts.
        self.directories = {key: get(key, "") for key in _DIRECTORY_KEYS}
        self.local_dir = get("LOCAL_DIR", "")
        self.log_dir = get("LOG", "")
        self.execute_dir = get("EXECUTE", "")
        self.token_dir = get("SEC_TOKEN_DIRECTORY", "")
        self.arch = get("ARCH", "")
        self.collector_host = get("COLLECTOR_HOST", "")
        self.flocks = "FLOCK_TO" in values
        self.user = get("PERSONALPOOL_USER", "")
        self.client_domain = get("PERSONALPOOL_CLIENT_DOMAIN", "")
        self.job_environment = get("STARTER_JOB_ENVIRONMENT", "")
        self.job_wrapper = get("USER_JOB_WRAPPER", "")
        self.transfer_plugins = get("FILETRANSFER_PLUGINS", "")
        self.shared = re.findall(r"/[^,\s]*", get("PERSONALPOOL_SHARED", ""))
        self.machine_count = get("PERSONALPOOL_MACHINES", "")  # read only to refuse it
        self.wants_stand_ins = "PERSONALPOOL_URLS" in values
        limit = get("SYSTEM_MAX_RELEASES", "")
        self.max_releases = int(limit) if limit.isdecimal() else None
        self.includes_fragments = "PERSONALPOOL_FRAGMENTS" in values  # from 0.3.0 on
        self.for_clients = {key: values[key] for key in _CLIENT_KEYS if key in values}

    @classmethod
    def chosen_from(cls, every: dict[str, str]) -> Settings:
        daemons = cls(every).daemons
        kinds = ("ADDRESS_FILE", "LOG", "ENVIRONMENT", "ARGS")
        own = [f"{daemon}_{kind}" for daemon in (*daemons, "SHADOW") for kind in kinds]
        own += filter(_PART_KEY.match, every)
        policies = [key for key in every if key.startswith("SYSTEM_PERIODIC_RE")]  # release, remove
        keys = (*_CLIENT_KEYS, *_DIRECTORY_KEYS, *_OTHER_KEYS, *daemons, *own, *policies)
        return cls({key: every[key] for key in keys if every.get(key)})

    def to_json(self) -> dict[str, str]:
        return self._values

    def seconds_to_leave_at_a_stop(self) -> int | None:
        """What a job gets then, whatever it asks for. None if a config has a rule of its own."""
        our_rule = self._values.get("PERSONALPOOL_VACATE_TIME")
        seconds = self._values.get("PERSONALPOOL_VACATE_SECONDS", "")
        is_ours = our_rule and our_rule in self._values.get("MACHINEMAXVACATETIME", "")
        return int(seconds) if is_ours and seconds.isdecimal() else None

    def program(self, daemon: str) -> str:
        return self._values.get(daemon, "")

    @property
    def is_sealed(self) -> bool:
        """Whether the daemons run under a rehearsal's seal."""
        return self.program("MASTER").endswith("/run/seal/master")

    def address_file(self, daemon: str) -> str:
        return self._values.get(f"{daemon}_ADDRESS_FILE", "")

    def log_file(self, daemon: str) -> str:
        return self._values.get(f"{daemon}_LOG", "")

    def name(self, daemon: str) -> str:
        """The name that the user gave to a schedd or a machine, or an empty string."""
        return self._values.get(f"PERSONALPOOL_NAME_{daemon}", "")

    def kind(self, startd: str) -> str:
        return self._values.get(f"PERSONALPOOL_KIND_{startd}", "")

    def label(self, daemon: str) -> str:
        """Like "collector", or "schedd ap2"."""
        name, word = self.name(daemon), role(daemon).lower()
        return f"{word.replace('startd', 'machine')} {name}" if name else word

    def config_file(self, daemon: str) -> str:
        """A named part's own config file, which includes the pool's."""
        return self._values.get(f"PERSONALPOOL_CONFIG_{daemon}", "")

    def environment(self, daemon: str) -> str:
        return self._values.get(f"{daemon}_ENVIRONMENT", "")

    def arguments(self, daemon: str) -> str:
        return self._values.get(f"{daemon}_ARGS", "")

    def startd_log(self, startd: str = "STARTD") -> str:
        return self.log_file(startd) or os.path.join(self.log_dir, "StartLog")

    def starter_log(self, startd: str, slot: str) -> str:
        name = "@".join(filter(None, ["StarterLog", self.name(startd)]))
        return os.path.join(self.log_dir, f"{name}.{slot}")

    def _schedd_setting(self, schedd: str, key: str) -> str:
        return self._values.get(key if schedd == "SCHEDD" else f"{schedd}_{key}", "")

    def queue_file(self, schedd: str) -> str:
        return self._schedd_setting(schedd, "JOB_QUEUE_LOG")

    def history_file(self, schedd: str) -> str:
        return self._schedd_setting(schedd, "HISTORY")

    def ad_file(self, schedd: str) -> str:
        return self._schedd_setting(schedd, "SCHEDD_DAEMON_AD_FILE")

    def event_log(self, schedd: str) -> str:
        """The schedd's event log, or an empty string if it keeps none in JSON."""
        is_json = "JSON" in self._values.get("EVENT_LOG_FORMAT_OPTIONS", "").upper()
        is_kept = self._values.get("EVENT_LOG_MAX_SIZE") != "0"
        return self._schedd_setting(schedd, "EVENT_LOG") if is_json and is_kept else ""

    def policy(self, action: str) -> dict[str, str]:
        """The expressions by which the schedd does `action`, "release" or "remove", by name."""
        system = f"SYSTEM_PERIODIC_{action.upper()}"
        tags = re.findall(r"\w+", self._values.get(f"{system}_NAMES", "").upper())
        names = [system, *(f"{system}_{tag}" for tag in tags)]
        return {name: self._values[name] for name in names if name in self._values}
