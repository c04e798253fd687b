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
_HTCONDOR_FEATURES = re.compile(
    r"Has(FileTransfer\w*|IOProxy|JIC\w+|JobDeferral|MPI|PerFile\w+|Reconnect|TDP|VM|Encrypt\w+"
    r"|SelfCheckpoint\w+|Transfer\w+|JobTransfer\w+|Common\w+|Container|Singularity|SIF|Sandbox\w+"
    r"|Docker\w*|\w+Namespaces|Rotational\w+|Sshd|DiskEnf\w+|JobNet\w+)|HAS_SINGULARITY|Is(LocalStartd|Wake\w+|ValidCheck\w+|Owner)",
    re.IGNORECASE,
)
_SIZES = re.compile(r"^(?:TotalSlot)?(Cpus|Memory|Disk|GPUs) = ([\d.]+)$", re.MULTILINE)
_WORDS = re.compile(r'"[\w .+-]{0,40}"')
_ADDRESS = re.compile(r"\d+\.\d+\.\d+\.\d+|[\w-]+\.[a-z][\w-]*", re.IGNORECASE)
_GPU_FIGURE = re.compile(
    r"(Capability|GlobalMemoryMb|DriverVersion|MaxSupportedVersion) = (\d+(?:\.\d+)?(?:E[+-]\d+)?)"
)
_RESOURCES = re.compile(r'^MachineResources = "(.*)"$', re.MULTILINE)
_STANDARD_RESOURCES = ("cpus", "memory", "disk", "swap", "gpus")


class Kind(NamedTuple):
    attributes: frozenset[tuple[str, Any]]
    model: str
    sizes: tuple[int, ...]  # CPUs, memory and disk in MiB, and GPUs


def fold(
    slots: Iterable[str],
    also: Collection[str],
    is_personal: Callable[[str], bool] = lambda word: False,
) -> tuple[dict[str, Any], list[str]]:
    """The slots as the option `machines`, and notes on what was left out.

    `also` are more attributes to copy.
    `is_personal` says whether a word holds the name of a user or a project.
    """
    names = "|".join([_DESCRIPTIONS, *(f"(?i:{re.escape(name)})" for name in also)])
    wanted = re.compile(rf"^(?:({names}) = (.*)|({_FLAGS}) = (true|false))$", re.MULTILINE)
    seen = Counter((tuple(wanted.findall(slot)), _gpu(slot), _sizes(slot)) for slot in slots)
    if not seen:
        raise PoolError(
            "The pool has no machine now.", remedy="Try again when condor_status lists one."
        )
    left_out = [
        "The machines' START expressions, and their attributes other than those of the system and"
        " flags like HasX. Add one with --attribute NAME."
    ]
    kinds = Counter[Kind]()
    asked_for = {name.lower() for name in also}
    personal = set()
    for (pairs, gpu, sizes), count in seen.items():
        attributes = _attributes(pairs)
        for name, value in attributes:
            if name.lower() not in asked_for and (is_personal(name) or is_personal(str(value))):
                personal.add((name, value))
        figures = {(f"GPUs_{name}", value) for name, value in gpu}
        stated = {name.lower() for name, _ in figures}
        others = {pair for pair in attributes - personal if pair[0].lower() not in stated}
        kinds[Kind(frozenset(others | figures), _nearest_model(dict(gpu)), sizes)] += count
    if personal:
        left_out.append("The machines' attributes that are called after a user or a project.")
    folded, dropped = _without_lesser(kinds), []
    if len(folded) > _MOST_KINDS:
        left_out.append("Machines that are like another, and have the most of no size.")
        folded = _largest(folded)
    while len(folded) > _MOST_KINDS and (name := _most_varied(folded)):
        dropped.append(name)
        kinds = Counter()
        for kind, count in folded.items():
            rest = frozenset(pair for pair in kind.attributes if pair[0] != name)
            kinds[kind._replace(attributes=rest)] += count
        folded = _largest(kinds)
    if dropped:
        left_out.append(f"Attributes that vary too much: {', '.join(sorted(dropped))}.")
    if len(folded) > _MOST_KINDS:
        left_out.append(f"The {len(folded) - _MOST_KINDS} rarest kinds of machine.")
    if any(kind.model for kind in folded):
        left_out.append("The GPUs' own names. Each is called after the nearest known model.")
    ordered = enumerate((kind for kind, _ in folded.most_common(_MOST_KINDS)), 1)
    return {f"kind{number}": _options(kind) for number, kind in ordered}, left_out


def custom_resources(slot: str) -> dict[str, int]:
    """Those that a job asks for with request_NAME, each with the slot's amount."""
    listed = _RESOURCES.search(slot)
    found = {}
    for name in listed[1].split() if listed else ():
        if name.lower() not in _STANDARD_RESOURCES and name.isidentifier():
            total = re.search(rf"^TotalSlot{name} = (\d+)", slot, re.MULTILINE | re.IGNORECASE)
            found[name] = int(total[1]) if total else 0
    return found


def _attributes(pairs: Iterable[tuple[str, ...]]) -> frozenset[tuple[str, Any]]:
    found: dict[str, Any] = {}
    for description, description_text, flag, flag_text in pairs:
        name, text = description or flag, description_text or flag_text
        value: Any = {"true": True, "false": False}.get(text)
        if re.fullmatch(r"-?\d+(\.\d+)?", text):
            value = float(text) if "." in text else int(text)
        elif _WORDS.fullmatch(text) and not _ADDRESS.search(text):
            value = text[1:-1]
        if value is not None and not _HTCONDOR_FEATURES.fullmatch(name):
            with contextlib.suppress(OptionError):  # the machine sets it itself
                found |= parts.attributes({name: value})
    return frozenset(found.items())


def _sizes(slot: str) -> tuple[int, ...]:
    """A slot's sizes. A partitionable one counts with all that it has, in use or not."""
    most: dict[str, int] = {}
    for name, text in _SIZES.findall(slot):
        most[name] = max(most.get(name, 0), int(float(text)))
    cpus, memory, disk = (most.get(name, 0) for name in ("Cpus", "Memory", "Disk"))
    return max(1, cpus), max(1, memory), max(1, disk // 1024), most.get("GPUs", 0)


def _gpu(slot: str) -> tuple[tuple[str, float], ...]:
    """The figures of the slot's best GPU. Each GPU is an ad on one line, except in old versions."""
    if "GlobalMemoryMb" not in slot:
        return ()
    lines = [line for line in slot.split("\n") if "GlobalMemoryMb" in line and "= [" in line]
    devices = [
        {name: float(text) if "." in text else int(text) for name, text in _GPU_FIGURE.findall(ad)}
        for ad in lines or [slot]
    ]
    best = max(devices, key=lambda gpu: (gpu.get("Capability", 0), gpu.get("GlobalMemoryMb", 0)))
    return tuple(sorted(best.items()))


def _nearest_model(gpu: dict[str, float]) -> str:
    if not gpu:
        return ""
    capability, memory = gpu.get("Capability", 0), gpu.get("GlobalMemoryMb", 0)

    def distance(model: str) -> tuple[float, float]:
        _, its_capability, its_memory = gpus.MODELS[model]
        return abs(its_capability - capability), abs(its_memory - memory)

    return min(gpus.MODELS, key=distance)


def _without_lesser(kinds: Counter[Kind]) -> Counter[Kind]:
    """A machine that is like another, and nowhere larger, matches no job that the other does
    not."""
    found, largest = Counter[Kind](), dict[object, list[Kind]]()
    for kind in sorted(kinds, key=lambda kind: kind.sizes, reverse=True):
        alike = largest.setdefault((kind.attributes, kind.model), [])
        larger = next((other for other in alike if _is_as_large(other, kind)), kind)
        if larger is kind:
            alike.append(kind)
        found[larger] += kinds[kind]
    return found


def _is_as_large(kind: Kind, other: Kind) -> bool:
    return all(own >= others for own, others in zip(kind.sizes, other.sizes, strict=True))


def _largest(kinds: Counter[Kind]) -> Counter[Kind]:
    """Of kinds that differ only in their sizes, keep one that has the most of each size."""
    alike: dict[tuple[Any, ...], list[Kind]] = {}
    for kind in kinds:
        alike.setdefault((kind.attributes, kind.model), []).append(kind)
    kept = Counter[Kind]()
    for same in alike.values():
        for size in range(len(same[0].sizes)):
            _, largest = max((kind.sizes[size], kind.sizes) for kind in same)
            kept[same[0]._replace(sizes=largest)] = sum(kinds[kind] for kind in same)
    return kept


def _most_varied(kinds: Counter[Kind]) -> str:
    """The attribute to drop next: a flag before the system's, and the most evenly split first.

    It is empty if none varies. The figures of GPUs are never dropped.
    """
    counts = Counter(pair for kind in kinds for pair in kind.attributes)
    commonest: dict[str, int] = {}
    for (name, _), count in counts.items():
        if not name.startswith("GPUs_"):
            commonest[name] = max(commonest.get(name, 0), count)
    varied = sorted(name for name, count in commonest.items() if count < len(kinds))
    return min(
        varied,
        key=lambda name: (bool(re.fullmatch(_DESCRIPTIONS, name)), commonest[name]),
        default="",
    )


def _options(kind: Kind) -> dict[str, Any]:
    cpus, memory, disk, count = kind.sizes
    options: dict[str, Any] = {"cpus": cpus, "memory": memory, "disk": disk}
    if count:
        options["gpus"] = f"{count}x{kind.model}" if kind.model else count
    return options | {"attributes": dict(sorted(kind.attributes))}
