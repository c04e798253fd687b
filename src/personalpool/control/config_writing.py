"""Turning a `PoolSpec` into a checked config file, and into the directory that goes with it."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import socket
import sys
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from personalpool.control import ports, queues, slot_programs
from personalpool.errors import DirectoryError, OptionError, PoolFailedError
from personalpool.htcondor import config_reading, path_shims
from personalpool.htcondor.tools import Tools
from personalpool.install import faketime
from personalpool.install.runtime import Runtime, is_noexec
from personalpool.keeper import clock, contents
from personalpool.keeper.record import RunRecord
from personalpool.keeper.settings import Settings
from personalpool.spec import layers, part_configs
from personalpool.spec.part_configs import PartConfigs
from personalpool.spec.pool_spec import PoolSpec
from personalpool.store import directory, fragments, invites, issuer, tokens
from personalpool.store.directory import Manifest
from personalpool.store.layout import Layout
from personalpool.system import allowance, environ, identity, storage

NO_CLOCK_FOR_WORKERS = "Workers cannot share a fast clock, and their leases would lapse at once."
# The settings that name a directory which a daemon empties as it starts.
_EMPTIED = re.compile(r"(\w+\.)?(SLOT\d+_|LOCAL_UNIV_)?EXECUTE")


class Plan(NamedTuple):
    """A config that HTCondor has accepted, and that is not yet the pool's."""

    spec: PoolSpec
    runtime: Runtime
    who: identity.Identity
    port: int | None
    text: str
    settings: Settings
    parts: PartConfigs
    clock_library: str
    apptainer: str
    values: list[str]  # of all its settings, unless it is the pool's config already


def plan(
    layout: Layout,
    manifest: Manifest,
    spec: PoolSpec,
    runtime: Runtime,
    *,
    own_port: int | None = None,
    avoid: Collection[int] = (),
    checked: RunRecord | None = None,
) -> Plan:
    """Render and check a config without touching the pool's, which may be in use.

    With `checked`, the record of the pool's present config, the same text is not checked again.
    """
    runtime.check_complete()
    if spec.listen:
        config_reading.require_safe_tickets(runtime)
        invites.load(layout)  # a head must know whom it has revoked
    if spec.has_fast_clock and (spec.listen or spec.head):
        raise OptionError(NO_CLOCK_FOR_WORKERS, remedy="Leave out clock, or give clock=1.")
    clock_library = str(faketime.find()) if spec.has_fast_clock else ""
    who = identity.detect()
    apptainer = slot_programs.find_apptainer(runtime)
    port = ports.choose(spec, manifest.head_port, avoid, own_port)
    draft = Tools(runtime, layout.run_dir / f"draft-{os.urandom(4).hex()}.conf")
    path = environ.without_tools(environ.current().get("PATH", os.defpath))
    facts = layers.HostFacts(
        root=layout.root,
        runtime_paths=runtime.paths,
        version=runtime.version,
        user=who.user,
        as_root=bool(who.wrapper),
        mapped=who.caller != who.user,
        home=os.path.expanduser("~"),
        cpus=allowance.cpus(),
        memory_mb=allowance.memory_mb(),
        pool_id=manifest.id,
        uid_domain=manifest.uid_domain,
        filesystem_domain=manifest.filesystem_domain,
        port=port,
        real_gpus=draft.count_gpus() if isinstance(spec.gpus, int) else 0,
        has_apptainer=bool(apptainer),
        free_disk_mb=shutil.disk_usage(layout.root).free // 2**20,
        hostname=socket.gethostname(),
        token_id=tokens.claims(layout.token_file.read_text()).id if spec.head else "",
        interface=ports.interface_to(spec.head) if spec.head else "",
        job_path=":".join(entry for entry in path.split(":") if not re.search("['\"$\n]", entry)),
    )
    text = layers.render(spec, facts)
    is_the_same = checked and layout.config_file.read_bytes() == os.fsencode(text)
    every: dict[str, str] = {}
    if checked and is_the_same and not fragments.exists(layout, layers.PARTS):
        settings = checked.settings
    else:
        try:
            storage.replace(draft.config_file, layers.without_parts(text))
            every = config_reading.expanded(draft)
        finally:
            draft.config_file.unlink(missing_ok=True)
        settings = Settings.chosen_from(every)
    parts = part_configs.render(spec, settings, layout.root)
    settings = Settings(settings.to_json() | parts.settings)
    queues.require_all_kept(layout, settings)
    _refuse_to_delete(layout.root, contents.left_over(layout.root, layout.tools_dir.name))
    _require_only_sandboxes(path for key, path in every.items() if path and _EMPTIED.fullmatch(key))
    values = list(every.values())
    return Plan(spec, runtime, who, port, text, settings, parts, clock_library, apptainer, values)


def _require_only_sandboxes(execute_dirs: Iterable[str]) -> None:
    for folder in execute_dirs:
        _refuse_to_delete(Path(folder), contents.not_sandboxes(folder))


def _refuse_to_delete(folder: Path, names: list[str]) -> None:
    if names:
        raise DirectoryError(
            f"A start would delete files in {folder} that the pool did not make.",
            directory.first_few(names),
            "Move them away, or delete them. EXECUTE needs a directory of its own.",
        )


def check(layout: Layout, spec: PoolSpec, settings: Settings) -> None:
    """Refuse settings that HTCondor reads, but on which no pool can start."""
    config_reading.check_paths(settings, layout, is_worker=bool(spec.head))
    _require_only_sandboxes([settings.execute_dir])
    if is_noexec(Path(settings.execute_dir)):
        raise DirectoryError(
            f"No job could run in {settings.execute_dir}: its file system is mounted noexec.",
            remedy="Choose another directory. For a temporary pool, set TMPDIR to one.",
        )
    if problems := config_reading.check_daemons_exist(settings):
        raise PoolFailedError(
            "A daemon of the pool cannot be executed.",
            problems,
            "Correct the setting, or check the runtime with `pool doctor`.",
        )


def write(
    layout: Layout, plan: Plan, author: str, record: RunRecord, *, keep_config: bool
) -> RunRecord:
    """Make `plan` the pool's config. Returns the record of a new run, following `record`."""
    contents.expect(layout.root, plan.values)
    if not keep_config:
        storage.replace(layout.config_file, plan.text)
    if not keep_config or record.runtime != str(plan.runtime.root):
        path_shims.fill(layout.tools_dir, plan.runtime, plan.who.caller, plan.who.user)
        if plan.spec.schedds:
            path_shims.know_schedds_by_name(layout.tools_dir, plan.settings)
        if plan.clock_library:
            path_shims.put_dagman_on_the_clock(
                layout.tools_dir, plan.runtime, clock.variables_file(layout.root)
            )
    slot_programs.write(layout, plan.runtime, plan.apptainer, plan.spec, plan.settings.shared)
    fragments.clear(layout)
    _write_parts(layout, plan)
    if plan.spec.tokens:
        _write_issuer(layout, plan.who.user, plan.spec.tokens)
    if plan.spec.listen:
        workers = layers.workers(invites.revoked_ids(layout))
        fragments.save(layout, plan.settings, layers.WORKERS, workers)
    if not layout.signing_key_file.exists():
        storage.replace(layout.signing_key_file, os.urandom(32).hex(), sync=True)
    if plan.who.caller != plan.who.user:
        pattern = re.sub(
            rb"\W", lambda byte: b"\\x%02x" % byte[0][0], os.fsencode(plan.who.caller)
        ).decode()
        storage.replace(layout.run_dir / "root_map", f'FS "^{pattern}$" {plan.who.user}\n')
    if plan.who.wrapper:
        # HTCondor insists that these belong to the user it runs as.
        keys = (layout.signing_key_file, layout.token_file)
        for path in (layout.root / "execute", *plan.parts.directories, *keys):
            if path.exists():
                os.chown(path, plan.who.files_uid, plan.who.files_uid)
    new = RunRecord()
    new.state, new.author = record.state, author
    new.clock_library = plan.clock_library
    new.clock_rate, new.clock_started = record.clock_rate, record.clock_started
    new.clock_lead = record.clock_lead
    new.runtime, new.version = str(plan.runtime.root), plan.runtime.version
    new.options, new.settings = plan.spec.to_json(), plan.settings
    if keep_config and layout.config_file.read_bytes() != os.fsencode(plan.text):
        new.settings = config_reading.needed(Tools(plan.runtime, layout.config_file))
    return new


def _write_parts(layout: Layout, plan: Plan) -> None:
    storage.remove(layout.run_dir / "parts")
    for folder in (*plan.parts.directories, *(file.parent for file in plan.parts.files)):
        folder.mkdir(0o700, parents=True, exist_ok=True)
    for file, text in plan.parts.files.items():
        storage.replace(file, text)
    if plan.parts.settings:
        fragments.save(layout, plan.settings, layers.PARTS, plan.parts.fragment)


def _write_issuer(layout: Layout, user: str, services: list[str]) -> None:
    issuer.set_up(layout.root, user, services)
    code = f"import sys; from {issuer.__name__} import main; main(*sys.argv[1:])"
    command = [sys.executable, "-c", code, str(layout.root), user, ",".join(services)]
    variables = {
        "PATH": f"{layout.tools_dir}:{os.defpath}",
        "PYTHONPATH": os.pathsep.join(filter(os.path.isabs, sys.path)),
    }
    words = ["env", "-C", "/", *map("=".join, variables.items()), *command]
    storer = issuer.directory(layout.root) / "storer"
    path_shims.write_script(storer, f'exec {shlex.join(words)} "$@"\n')
