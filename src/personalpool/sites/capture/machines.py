"""Folding a pool's slots into a few kinds of machine, with only the attributes on an allow-list."""

from __future__ import annotations

import contextlib
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

from personalpool.errors import OptionError, PoolError
from personalpool.slot import gpus
from personalpool.spec import parts

_MOST_KINDS = 24
_DESCRIPTIONS = (
    r"Arch|Microarch|OpSys(?:AndVer|Name|ShortName|MajorVer)|OSGVO_OS_(?:NAME|STRING|VERSION)"
    r"|CUDA(?:Capability|DriverVersion)|PoolName"
)
_FLAGS = r"(?:Has|HAS|has|Is|IS|is)(?:_|[A-Z])\w*"
# These tell of HTCondor's own features, which the twin has by itself.
_HTCONDORS = re.compile(
    r"Has(FileTransfer\w*|IOProxy|JIC\w+|JobDeferral|MPI|PerFile\w+|Reconnect|TDP|VM|Encrypt\w+"
    r"|SelfCheckpoint\w+|Transfer\w+|JobTransfer\w+|Common\w+|Container|Singularity|SIF|Sandbox\w+"
    r"|Docker\w*|\w+Namespaces|Rotational\w+|Sshd|DiskEnf\w+|JobNet\w+)|HAS_SINGULARITY|Is(LocalStartd|Wake\w+|ValidCheck\w+|Owner)",
    re.IGNORECASE,
)
_SIZES = re.compile(r"^(?:TotalSlot)?(Cpus|Memory|Disk|GPUs) = ([\d.]+)$", re.MULTILINE)
_WORDS = re.compile(r'"[\w .+-]{0,40}"')
_ADDRESS = re.compile(r"\d+\.\d+\.\d+\.\d+|[\w-]+\.[a-z][\w-]*", re.IGNORECASE)
_DEVICE = re.compile(r"Capability = ([\d.]+)|GlobalMemoryMb = (\d+)")


class Kind(NamedTuple):
    attributes: frozenset[tuple[str, Any]]
    model: str
    sizes: tuple[int, ...]  # CPUs, memory and disk in MiB, and GPUs


def fold(
    slots: Iterable[str],
    also: Collection[str],
    is_personal: Callable[[str], bool] = lambda word: False,
) -> tuple[dict[str, Any], list[str]]:
    """As the option `machines`, with what was left out.

    `is_personal` says whether a word holds the name of a user or a project.
    """
    names = "|".join([_DESCRIPTIONS, *(f"(?i:{re.escape(it)})" for it in also)])
    wanted = re.compile(rf"^(?:({names}) = (.*)|({_FLAGS}) = (true|false))$", re.MULTILINE)
    seen = Counter((tuple(wanted.findall(it)), _model(it), _sizes(it)) for it in slots)
    if not seen:
        raise PoolError("The pool has no machine now.", remedy="Try again when it has.")
    left_out = [
        "The machines' START expressions, and their attributes other than those of the system and"
        " flags like HasX. Add one with --attribute NAME."
    ]
    kinds = Counter[Kind]()
    asked_for = {name.lower() for name in also}
    personal = set()
    for (pairs, model, sizes), count in seen.items():
        attributes = _attributes(pairs)
        for name, value in attributes:
            if name.lower() not in asked_for and (is_personal(name) or is_personal(str(value))):
                personal.add((name, value))
        kinds[Kind(attributes - personal, model, sizes)] += count
    if personal:
        left_out.append("The machines' attributes that are called after a user or a project.")
    folded, dropped = _without_lesser(kinds), []
    if len(folded) > _MOST_KINDS:
        left_out.append("The sizes of single machines. Each kind has the largest of each size.")
    while len(folded) > _MOST_KINDS and len(folded := _merged(folded)) > _MOST_KINDS:
        dropped.append(name := _most_varied(folded))
        kinds = Counter()
        for kind, count in folded.items():
            rest = frozenset(pair for pair in kind.attributes if pair[0] != name)
            kinds[kind._replace(attributes=rest)] += count
        folded = kinds
    if dropped:
        left_out.append(f"Attributes that vary too much: {', '.join(sorted(dropped))}.")
    if any(kind.model for kind in folded):
        left_out.append("The GPUs' own names. Each is the known model that is nearest to it.")
    ordered = enumerate((kind for kind, _ in folded.most_common()), 1)
    return {f"kind{number}": _options(kind) for number, kind in ordered}, left_out


def _attributes(pairs: Iterable[tuple[str, ...]]) -> frozenset[tuple[str, Any]]:
    found: dict[str, Any] = {}
    for name, text in ((it[0] or it[2], it[1] or it[3]) for it in pairs):
        value: Any = {"true": True, "false": False}.get(text)
        if re.fullmatch(r"-?\d+(\.\d+)?", text):
            value = float(text) if "." in text else int(text)
        elif _WORDS.fullmatch(text) and not _ADDRESS.search(text):
            value = text[1:-1]
        if value is not None and not _HTCONDORS.fullmatch(name):
            with contextlib.suppress(OptionError):  # the machine sets it itself
                found |= parts.attributes({name: value})
    return frozenset(found.items())


def _sizes(slot: str) -> tuple[int, ...]:
    """Of a slot that can be split, the whole."""
    most: dict[str, int] = {}
    for name, text in _SIZES.findall(slot):
        most[name] = max(most.get(name, 0), int(float(text)))
    cpus, memory, disk = (most.get(name, 0) for name in ("Cpus", "Memory", "Disk"))
    return max(1, cpus), max(1, memory), max(1, disk // 1024), most.get("GPUs", 0)


def _model(slot: str) -> str:
    if "GlobalMemoryMb" not in slot:
        return ""
    found = _DEVICE.findall(slot)
    capability = max((float(it) for it, _ in found if it), default=0)
    memory = max((int(it) for _, it in found if it), default=0)

    def distance(model: str) -> tuple[float, int]:
        _, its_capability, its_memory = gpus.MODELS[model]
        return abs(its_capability - capability), abs(its_memory - memory)

    return min(gpus.MODELS, key=distance)


def _without_lesser(kinds: Counter[Kind]) -> Counter[Kind]:
    """A machine that is like another, and nowhere larger, matches no job that the other does
    not."""
    found, largest = Counter[Kind](), dict[object, list[Kind]]()
    for kind in sorted(kinds, key=lambda it: it.sizes, reverse=True):
        alike = largest.setdefault(kind[:2], [])
        larger = next((it for it in alike if all(map(int.__ge__, it.sizes, kind.sizes))), kind)
        alike += [kind] if larger is kind else []
        found[larger] += kinds[kind]
    return found


def _merged(kinds: Counter[Kind]) -> Counter[Kind]:
    alike: dict[tuple[Any, ...], list[Kind]] = {}
    for kind in kinds:
        alike.setdefault(kind[:2], []).append(kind)
    return Counter(
        {
            same[0]._replace(
                sizes=tuple(map(max, zip(*(it.sizes for it in same), strict=True)))
            ): sum(kinds[it] for it in same)
            for same in alike.values()
        }
    )


def _most_varied(kinds: Counter[Kind]) -> str:
    """Flags go before the system's attributes, and those with the most even split first."""
    counts = Counter(pair for kind in kinds for pair in kind.attributes)
    commonest: dict[str, int] = {}
    for (name, _), count in counts.items():
        commonest[name] = max(commonest.get(name, 0), count)
    varied = sorted(name for name, count in commonest.items() if count < len(kinds))
    return min(varied, key=lambda it: (bool(re.fullmatch(_DESCRIPTIONS, it)), commonest[it]))


def _options(kind: Kind) -> dict[str, Any]:
    cpus, memory, disk, count = kind.sizes
    options: dict[str, Any] = {"cpus": cpus, "memory": memory, "disk": disk}
    if count:
        options["gpus"] = f"{count}x{kind.model}" if kind.model else count
    return options | {"attributes": dict(sorted(kind.attributes))}
