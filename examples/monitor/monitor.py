"""A job monitor with retries, on the stock bindings. It knows nothing of personalpool."""

import time

import htcondor2

OVER_MEMORY, OVER_TIME = 34, 47  # HoldReasonCode


class GaveUp(Exception):
    pass


class Monitor:
    """Sees one job through. It doubles a limit that the job has met, and sits out an outage."""

    def __init__(self, description, retries=2):
        self.schedd = htcondor2.Schedd()
        self.retries = retries
        self.job = f"ClusterId == {self.schedd.submit(htcondor2.Submit(description)).cluster()}"

    def poll(self):
        """The job's final ad, or None while it is on its way or the schedd is away."""
        try:
            queued = self.schedd.query(self.job)
            if not queued:
                return next(iter(self.schedd.history(self.job, match=1)))
        except htcondor2.HTCondorException:
            return None
        if queued[0]["JobStatus"] == htcondor2.JobStatus.HELD:
            self._retry(queued[0])
        return None

    def wait(self):
        while (ad := self.poll()) is None:
            time.sleep(0.1)
        return ad

    def _retry(self, ad):
        limits = {OVER_MEMORY: "RequestMemory", OVER_TIME: "AllowedExecuteDuration"}
        limit = limits.get(ad["HoldReasonCode"])
        if limit is None or self.retries == 0:
            raise GaveUp(ad["HoldReason"])
        self.retries -= 1
        self.schedd.edit(self.job, limit, str(2 * ad.eval(limit)))
        self.schedd.act(htcondor2.JobAction.Release, self.job)
