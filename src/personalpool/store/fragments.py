"""Settings that last for one run of a pool. Its config file includes them, if they exist."""

from __future__ import annotations

from pathlib import Path

from personalpool.keeper.record import fragment_file, fragments_dir
from personalpool.keeper.settings import Settings
from personalpool.store.layout import Layout
from personalpool.system import storage


def clear(layout: Layout) -> None:
    storage.remove(fragments_dir(layout.root))


def exists(layout: Layout, name: str) -> bool:
    return Path(fragment_file(layout.root, name)).exists()


def save(layout: Layout, settings: Settings, name: str, text: str, *, append: bool = False) -> bool:
    """Write a fragment, and return whether it changed. The caller holds the editing lock."""
    if settings.includes_fragments:
        path = Path(fragment_file(layout.root, name))
        path.parent.mkdir(exist_ok=True)
        before = path.read_text() if append and path.exists() else ""
    else:  # 0.1.0 or 0.2.0 started this run, so it goes at the end of the config itself
        path, before = layout.config_file, layout.config_file.read_text(errors="surrogateescape")
    if path.exists() and text in path.read_text(errors="surrogateescape"):
        return False
    storage.replace(path, f"{before}\n{text}")
    return True
