"""What to do about a job that is held, or that no slot can run: a remedy for each cause."""

from __future__ import annotations

import math
import re

from personalpool.jobs.explain import reasons
from personalpool.jobs.explain.reasons import Missing
from personalpool.slot import container, holding
from personalpool.spec.remote_clients import NOWHERE
from personalpool.store.layout import Layout

_RELEASE = "`condor_release ID` lets it try again, and `{cancel} ID` removes it."
_RETRY = " Then run `{retry} ID`, or cancel it and submit it again if you change its submit file."
_BY_HOLD_CODES = {
    # JobPolicy
    (3,): "Its own periodic_hold or on_exit_hold held it. Fix what that tests for." + _RETRY,
    # FailedToCreateProcess
    (6,): "Make its executable a program that can run." + _RETRY,
    # UnableToOpenOutput, UnableToOpenOutputStream
    (7, 9): "Make the directories of its output and error files, and let it write there." + _RETRY,
    # UnableToOpenInput, UnableToOpenInputStream, TransferInputError
    (8, 10, 13): "Put that input in its place, and make it readable." + _RETRY,
    # TransferOutputError
    (12,): "Have it write each of its transfer_output_files, and make the directories that they"
    " come back to." + _RETRY,
    # IwdError
    (14,): "Make its initialdir." + _RETRY,
    # SystemPolicy
    (26,): "The pool's SYSTEM_PERIODIC_HOLD held it. Keep the job within that rule." + _RETRY,
    # MaxTransferInputSizeExceeded, MaxTransferOutputSizeExceeded
    (32,): "Send less input, or submit it again with a larger max_transfer_input_mb.",
    (33,): "Bring back less output, or submit it again with a larger max_transfer_output_mb.",
    # JobDurationExceeded, JobExecuteExceeded
    (46,): "Split the work, or submit it again with a larger allowed_job_duration.",
    (47,): "Split the work, or submit it again with a larger allowed_execute_duration.",
}
_MAY_EXCEED = " Its sizes may exceed the hardware."


def for_hold(held: reasons.Held, layout: Layout) -> str:
    """A release alone would mostly end in the same hold."""
    retry = layout.command("retry")
    for resource, subcode in holding.SUBCODES.items():
        if (held.code, held.subcode) == (holding.OUT_OF_RESOURCES, subcode):
            report = layout.command("report")
            return f"Give it more with `{retry} ID --{resource} SIZE`. `{report}` suggests a size."
    if NOWHERE in held.hold_reason:
        return "The schedd cannot see a remote client's files. Submit it again with -spool."
    if held.flaw:  # which says what to change
        remedy = _RETRY.lstrip()
    else:
        remedy = next(
            (text for codes, text in _BY_HOLD_CODES.items() if held.code in codes), _RELEASE
        )
    return remedy.format(retry=retry, cancel=layout.command("cancel"))


def for_no_slot(cause: reasons.NoSlotCause, layout: Layout) -> str:
    restart = layout.command("restart")
    match cause:
        case reasons.TooLarge(resource, wanted, _):
            amount = (
                f"{math.ceil(wanted / 1024)}G"
                if resource in ("memory", "disk")
                else f"{wanted:.0f}"
            )
            more = f"{restart} --{resource} {amount}"
            return f"Lower request_{resource}, or give the pool more with `{more}`.{_MAY_EXCEED}"
        case reasons.UnmetClause(clause) if re.search(r"\bRequest\w", clause, re.IGNORECASE):
            # Each size is on some machine, but none has them all.
            more = f"{restart} --cpus 16 --memory 64G"
            return f"Ask for less, or give the pool more, as with `{more}`.{_MAY_EXCEED}"
        case reasons.NoSuchResource(resource):
            return (
                f"Delete request_{resource}, or give the pool that resource with"
                f" `{restart} --set MACHINE_RESOURCE_{resource}=N`."
            )
        case Missing.APPTAINER:
            return container.INSTALL
        case Missing.SHARED_FILE_SYSTEM:
            return "Write `should_transfer_files = YES`."
        case Missing.SLOTS:
            return "Add STARTD to DAEMON_LIST, or add a worker."
        case reasons.UnmetClause():
            return "Take that clause out of its requirements, or give the pool such a machine."
        case reasons.RefusedByStart():
            return f"To let any job start, run `{restart} --set START=true`."
