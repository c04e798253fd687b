"""An ended job's ad reads the same, whatever it shares with the sample."""

import pickle

import pytest

from personalpool.htcondor.history import FinalAd

SAMPLE = b'Cmd = "/bin/a"\nExitCode = 0\nJobStatus = 4\nRank = A + 1'


@pytest.mark.parametrize(
    "text",
    [
        SAMPLE,
        b'Cmd = "/bin/b = \xff"\nExitCode = 0\nJobStatus = 4\nRank = A + 1',
        b"ExitSignal = 9\nJobStatus = 3",
    ],
)
def test_an_ad_has_its_own_lines_and_no_others(text):
    ad = pickle.loads(pickle.dumps(FinalAd(text, SAMPLE)))
    assert ad.text.encode(errors="surrogateescape") == text
    values, alone = ad.values(), FinalAd(text, b"").values()
    names = ("Cmd", "ExitCode", "ExitSignal", "JobStatus", "Rank")
    assert list(map(values.get, names)) == list(map(alone.get, names))
