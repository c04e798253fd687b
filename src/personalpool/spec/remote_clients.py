"""The job transforms that keep a remote client's files from the schedd.

They put a directory that does not exist in front of the client's paths. The daemons then miss
those files by themselves, and do and say what they would at a site. A job is known by its user's
domain, so neither the way of submitting nor the client's config matters.
"""

from __future__ import annotations

from personalpool.spec.language import assignment

# In the pool's directory. It stands for the schedd's own /tmp, and no user can have its name.
SCHEDD_TMP = "run/clients/@schedd"
# HTCondor 25 makes the missing parents of a file that it writes. In /proc not even root can.
NOWHERE = "/proc/not-spooled"
# The schedd has these too.
_SYSTEM_PATHS = "(?:usr/)?(?:s?bin|lib|lib64|libexec)|usr/share|cvmfs|dev|etc"
_POOL_PATHS = "run|spool|tools.d"
_ROOT = "$(PERSONALPOOL_ROOT_TEXT)"

# How PERSONALPOOL_REMOTE_DOMAIN begins. No macro is expanded in a transform's REQUIREMENTS.
_DOMAIN = "remote.clients."
_IS_REMOTE = f'substr(splitUserName(User)[1], 0, {len(_DOMAIN)}) == "{_DOMAIN}"'
# A job that is to be spooled arrives with hold code 16. HTCondor spools none of a factory's.
_NOT_SPOOLED = "(HoldReasonCode =!= 16 || isString(JobMaterializeDigestFile))"
_BESIDE_SCHEDD = "(JobUniverse == 7 || JobUniverse == 12)"
# A program that is not transferred is not spooled either. In a slot, it is the machine's own.
_SCHEDD_OPENS_PROGRAM = f"(TransferExecutable =?= false ? {_BESIDE_SCHEDD} : {_NOT_SPOOLED})"
_SCHEDD_OPENS_STREAM = f"({_NOT_SPOOLED} || {_BESIDE_SCHEDD})"

# For each attribute, a pattern for what precedes a path in it, and when the schedd would use it.
_PATHS = {
    "Iwd": ("^", _NOT_SPOOLED),
    "Cmd": ("^", _SCHEDD_OPENS_PROGRAM),
    "In": ("^", _NOT_SPOOLED),
    "Out": ("^", _SCHEDD_OPENS_STREAM),
    "Err": ("^", _SCHEDD_OPENS_STREAM),
    "UserLog": ("^", _NOT_SPOOLED),
    "x509userproxy": ("^", _NOT_SPOOLED),
    "TransferInput": ("^|,", _NOT_SPOOLED),
    "TransferOutputRemaps": ("=", _NOT_SPOOLED),
}


def transforms() -> str:
    """Config text. The rules apply in this order, and twice to the jobs of a factory."""
    rules = {
        # A job may start in /tmp at any site, though it finds none of the client's files there.
        "Tmp": _rule(
            f'{_NOT_SPOOLED} && regexp("^/((var/)?tmp/?)?$", Iwd)',
            f'EVALSET Iwd strcat({_ROOT}, "/{SCHEDD_TMP}")',
        ),
        # A copy of DAGMan in the spool would not find the runtime's libraries.
        "Dagman": _rule(
            'JobUniverse == 7 && regexp("/condor_dagman$", Cmd)',
            f'EVALSET Cmd strcat({_ROOT}, "/tools.d/condor_dagman")\nSET TransferExecutable false',
        ),
        **{f"Absolute{stream}": _make_absolute(stream) for stream in ("Out", "Err")},
        **{attribute: _hide(attribute, *how) for attribute, how in _PATHS.items()},
    }
    named = {f"PersonalPoolRemote{name}": rule for name, rule in rules.items()}
    lines = [assignment(f"JOB_TRANSFORM_{name}", rule) for name, rule in named.items()]
    names = assignment("JOB_TRANSFORM_NAMES", f"$(JOB_TRANSFORM_NAMES) {' '.join(named)}")
    return "\n".join([*lines, names, ""])


def _rule(condition: str, commands: str) -> str:
    return f"REQUIREMENTS {_IS_REMOTE} && {condition}\n{commands}"


def _make_absolute(stream: str) -> str:
    """A schedd that cannot enter a job's directory would make the file in its own, the pool's."""
    return _rule(
        f'JobUniverse == 7 && {_NOT_SPOOLED} && regexp("^[^/]", {stream})',
        f'EVALSET {stream} strcat(Iwd, "/", {stream})',
    )


def _hide(attribute: str, start: str, condition: str) -> str:
    pattern = (
        rf'strcat("({start})\\s*/(?!(?:{NOWHERE[1:]}|{_SYSTEM_PATHS}|\\Q", substr({_ROOT}, 1),'
        rf' "\\E/(?:{_POOL_PATHS}))/)")'
    )
    return _rule(
        f"isString({attribute}) && {condition}",
        rf'EVALSET {attribute} replaceall({pattern}, {attribute}, "\\1{NOWHERE}/")',
    )
