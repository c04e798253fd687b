"""Submits to the first access point that answers. It knows nothing of personalpool."""

import htcondor2


class NoAccessPoint(Exception):
    pass


def submit(description, access_points):
    """Returns the name of the access point that took the job, and the job's cluster there."""
    refusals = []
    for name in access_points:
        try:
            location = htcondor2.Collector().locate(htcondor2.DaemonType.Schedd, name)
            if location is None:
                refusals.append(f"{name}: not in the collector")
                continue
            return name, htcondor2.Schedd(location).submit(htcondor2.Submit(description)).cluster()
        except htcondor2.HTCondorException as error:
            refusals.append(f"{name}: {error}")
    raise NoAccessPoint("; ".join(refusals))
