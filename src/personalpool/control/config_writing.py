"""Turning a `PoolSpec` into a checked config file, and into the directory that goes with it."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import socket
import sys
from collections.abc import Collection
from typing import NamedTuple

from personalpool.control import config_checks, ports, slot_programs
from personalpool.htcondor import config_reading, path_shims
from personalpool.htcondor.tools import Tools
from personalpool.install.runtime import Runtime
from personalpool.keeper import clock, contents
from personalpool.keeper.record import RunRecord
from personalpool.keeper.settings import Settings
from personalpool.spec import layers, part_configs
from personalpool.spec.part_configs import PartConfigs
from personalpool.spec.pool_spec import PoolSpec
from personalpool.store import fragments
from personalpool.store.directory import Manifest
from personalpool.store.layout import Layout
from personalpool.system import allowance, environ, identity, storage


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
    values: list[str]  # the values of all settings; empty if the pool has this config already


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
        from personalpool.store import invites

        config_reading.require_safe_tickets(runtime)
        invites.load(layout)  # a head must know whom it has revoked
    if spec.listen or spec.head:
        config_checks.require_real_clock(spec)
    clock_library = ""
    if spec.has_fast_clock:
        from personalpool.install import faketime

        clock_library = str(faketime.find())
    who = identity.detect()
    apptainer = slot_programs.find_apptainer(runtime)
    port = ports.choose(spec, manifest.head_port, avoid, own_port)
    draft = Tools(runtime, layout.run_dir / f"draft-{os.urandom(4).hex()}.conf")
    token_id = interface = ""
    if spec.head:
        from personalpool.control import workers
        from personalpool.store import tokens

        token_id = tokens.claims(layout.token_file.read_text()).id
        interface = workers.interface_to(spec.head)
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
        token_id=token_id,
        interface=interface,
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
    config_checks.require_nothing_lost(layout, settings, every)
    values = list(every.values())
    return Plan(spec, runtime, who, port, text, settings, parts, clock_library, apptainer, values)


def write(
    layout: Layout, plan: Plan, author: str, record: RunRecord, *, keep_config: bool
) -> RunRecord:
    """Make `plan` the pool's config. Returns the record of a new run, following `record`."""
    contents.expect(layout.root, plan.values)
    if not keep_config:
        storage.replace(layout.config_file, plan.text)
    if not keep_config or record.runtime != str(plan.runtime.root):
        path_shims.fill(layout, plan.runtime, plan.who.caller, plan.who.user)
        if plan.spec.schedds:
            path_shims.know_schedds_by_name(layout.tools_dir, plan.settings)
        if plan.clock_library:
            path_shims.put_dagman_on_the_clock(
                layout, plan.runtime, clock.variables_file(layout.root)
            )
    fragments.clear(layout)
    _write_parts(layout, plan)
    if plan.spec.tokens:
        _write_issuer(layout, plan.who.user, plan.spec.tokens)
    if plan.spec.listen:
        from personalpool.store import invites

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
    slot_programs.write(layout, plan.runtime, plan.apptainer, plan.spec, new.settings)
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
    from personalpool.store import issuer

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
