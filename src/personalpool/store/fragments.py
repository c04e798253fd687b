"""Settings that last for one run of a pool. Its config file includes them, if they exist."""

from __future__ import annotations

import os

from personalpool.keeper.record import fragment_file, fragments_dir
from personalpool.keeper.settings import Settings
from personalpool.store.layout import Layout
from personalpool.system import storage


def clear(layout: Layout) -> None:
    storage.remove(fragments_dir(layout.root))


def save(layout: Layout, settings: Settings, name: str, text: str) -> bool:
    """Returns whether that changed anything. The caller holds the editing lock."""
    path = fragment_file(layout.root, name)
    if storage.tail(path, len(text) + 1) == text.encode():
        return False
    os.makedirs(fragments_dir(layout.root), exist_ok=True)
    storage.replace(path, text)
    if not settings.includes_fragments:  # 0.1.0 or 0.2.0 started this run
        config = layout.config_file.read_text(errors="surrogateescape")
        storage.replace(layout.config_file, f"{config}\n{text}")
    return True
