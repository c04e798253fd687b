"""Pretend GPUs of real models, listed as condor_gpu_discovery lists real ones."""

from __future__ import annotations

import re
import sys

# The name that the driver gives, the CUDA compute capability, and the memory in MiB.
MODELS = {
    "P100": ("Tesla P100-PCIE-16GB", 6.0, 16276),
    "V100": ("Tesla V100-PCIE-16GB", 7.0, 16151),
    "T4": ("Tesla T4", 7.5, 14931),
    "RTX2080Ti": ("NVIDIA GeForce RTX 2080 Ti", 7.5, 10822),
    "A100": ("NVIDIA A100-SXM4-40GB", 8.0, 40442),
    "A100-80GB": ("NVIDIA A100-SXM4-80GB", 8.0, 81154),
    "A10": ("NVIDIA A10", 8.6, 22592),
    "A40": ("NVIDIA A40", 8.6, 45499),
    "RTX3090": ("NVIDIA GeForce RTX 3090", 8.6, 24260),
    "RTX4090": ("NVIDIA GeForce RTX 4090", 8.9, 24217),
    "L40": ("NVIDIA L40", 8.9, 45490),
    "L40S": ("NVIDIA L40S", 8.9, 45490),
    "H100": ("NVIDIA H100 80GB HBM3", 9.0, 81090),
    "H200": ("NVIDIA H200", 9.0, 143167),
}
_DRIVER = "DriverVersion=12.8; MaxSupportedVersion=12080"


def as_models(gpus: int | str) -> str:
    """A bare number stands for as many of a middling model."""
    return f"{gpus}xV100" if isinstance(gpus, int) else gpus


def parse_models(text: str) -> list[tuple[int, str]]:
    """`2xA100, T4` as counts and models. Raises KeyError for a model that is not known."""
    known = {name.lower(): name for name in MODELS}
    found = []
    for part in re.sub(r"\s", "", text).lower().split(","):
        count, model = re.findall(r"^(?:(\d{1,3})x)?(.*)", part)[0]
        found.append((int(count or 1), known[model]))
    return found


def properties(model: str) -> str:
    """A GPU's attributes, as the inside of a ClassAd."""
    name, capability, memory = MODELS[model]
    hardware = f'DeviceName="{name}"; Capability={capability}; GlobalMemoryMb={memory}'
    return f"{hardware}; {_DRIVER}; ECCEnabled=true"


def inventory(models: list[str]) -> str:
    ids = [f"GPU-{number:08x}" for number in range(0xA0000000, 0xA0000000 + len(models))]
    lines = [f'DetectedGPUs="{", ".join(ids)}"' if ids else "DetectedGPUs=0"]
    for id, model in zip(ids, models, strict=True):
        uuid = f'DeviceUuid="{id[4:]}-0000-0000-0000-000000000000"'
        lines.append(f'{id.replace("-", "_")}=[ id="{id}"; {properties(model)}; {uuid}; ]')
    return "\n".join(lines)


def main(root: str, machines: str, *words: str) -> None:
    """Print the inventory of the GPU models in `words`.

    `machines` is 1, except in the stored config of a 0.2.0 pool, where one startd stands for
    several machines.
    """
    try:
        counted = parse_models("".join(words)) if words else []
    except KeyError as error:
        sys.exit(f"There is no GPU model {error}. Choose from {', '.join(MODELS)}.")
    print(inventory([model for count, model in counted for _ in range(count)] * int(machines)))
