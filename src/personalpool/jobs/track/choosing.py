"""Finding anyone's jobs, by their ids or by a constraint."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence

from personalpool.control.handles import Handles
from personalpool.control.snapshot import Snapshot
from personalpool.errors import OptionError
from personalpool.htcondor import bindings
from personalpool.htcondor.ids import Selection, by_schedd
from personalpool.htcondor.schedd import Bookmark, Schedd
from personalpool.htcondor.tools import NoAnswerError
from personalpool.jobs.track.follower import Follower, Query

_FIRST_TRY_SECONDS = 1


def find(
    snapshot: Snapshot,
    handles: Handles,
    since: Callable[[Schedd], tuple[Bookmark, Selection]],
    ids: Sequence[str | int],
    constraint: str | None,
    name: str | None,
) -> list[Follower]:
    """One follower for each schedd that is meant. An id with no schedd's name is of `name`'s.

    `since` says where a schedd's files are read from, and which jobs count when there are no ids.
    """
    daemons = snapshot.daemons
    wanted: dict[Schedd, list[str | int]] = {}
    for own_name, bare in by_schedd(ids).items():
        wanted.setdefault(daemons.schedd_named(own_name or name), []).extend(bare)
    named = daemons.schedds if name is None else [daemons.schedd_named(name)]
    if strays := [schedd.name for schedd in wanted if schedd not in named]:
        what = f"An id is of the schedd {strays[0]}, and the jobs of {name} were asked for."
        raise OptionError(what, remedy="Leave out one of the two.")
    return [
        _follower_for_schedd(
            snapshot, handles, schedd, *since(schedd), wanted.get(schedd, []), constraint
        )
        for schedd in named
        if schedd in wanted or not ids
    ]


def _follower_for_schedd(
    snapshot: Snapshot,
    handles: Handles,
    schedd: Schedd,
    origin: Bookmark,
    everyone: Selection,
    ids: Sequence[str | int],
    constraint: str | None,
) -> Follower:
    follower = Follower(handles, schedd, origin, Selection.parse(ids) if ids else everyone)
    if constraint is None:
        # A wait may follow, whose time-out must hold. What needs the queue's answer asks again.
        if not snapshot.running or "SCHEDD" not in snapshot.daemons or schedd.is_working:
            with contextlib.suppress(NoAnswerError):
                checked(snapshot, follower, _FIRST_TRY_SECONDS)
        return follower
    _check_constraint(constraint)
    query = Query(checked(snapshot, follower), constraint)
    chosen = Selection(jobs=query.matching(snapshot.running_now(follower.schedd)))
    narrowed = checked(snapshot, Follower(handles, schedd, origin, chosen))
    narrowed.query = query
    return narrowed


def with_new_matches(snapshot: Snapshot, follower: Follower, timeout: float) -> Follower:
    """A follower that also has the jobs which satisfy the constraint by now, or else this one."""
    schedd = snapshot.daemons.now(follower.schedd)
    if not (follower.query and schedd.is_working):
        return follower
    try:
        jobs = follower.selection.jobs | follower.query.matching(schedd, timeout)
    except NoAnswerError:  # the caller's wait says so, if that lasts
        return follower
    if jobs == follower.selection.jobs:
        return follower
    wider = follower.for_others(Selection(jobs=jobs))
    wider.query = follower.query
    return wider


def checked(snapshot: Snapshot, follower: Follower, timeout: float = 30) -> Follower:
    """With all its jobs known. Raises `JobError` if one of its ids names none."""
    if snapshot.running:
        follower.sync(snapshot.running_now(follower.schedd), timeout)
    else:  # nothing can be submitted meanwhile, so the logs have it all
        follower.ledger.knows_all = True
    follower.check_ids()
    return follower


def _check_constraint(constraint: str) -> None:
    parse = bindings.classad().ExprTree
    try:
        parse(constraint)
    except Exception:  # of a type that differs between releases of the bindings
        what = f"{constraint!r} is not a ClassAd expression."
        raise OptionError(what, remedy='Write it like RequestCpus > 1 && Owner == "me".') from None
