"""The submitter against the pool that pool.toml describes. Run `pytest` in this directory."""

import jwt
import pytest
from submitter import NoAccessPoint, submit

ACCESS_POINTS = ["ap1", "ap2"]
TRAINING = {"executable": "/bin/true", "request_gpus": "1"}


def test_the_first_access_point_is_preferred(personal_pool):
    assert submit(TRAINING, ACCESS_POINTS)[0] == "ap1"
    [result] = personal_pool.jobs().wait(60)
    assert (result.schedd, result.machine) == ("ap1", "gpu")


def test_it_fails_over(personal_pool):
    with personal_pool.outage("ap1"):
        submit(TRAINING, ACCESS_POINTS)
    [result] = personal_pool.jobs(schedd="ap2").wait(60)
    assert result.machine == "gpu"


def test_it_gives_up_when_all_are_away(personal_pool):
    with personal_pool.outage("schedd"), pytest.raises(NoAccessPoint, match="ap2"):
        submit(TRAINING, ACCESS_POINTS)


def test_the_job_gets_a_token(personal_pool, tmp_path):
    job = {
        "executable": "/bin/sh",
        "arguments": "\"-c 'cat $_CONDOR_CREDS/scitokens.use'\"",
        "use_oauth_services": "scitokens",
        "output": str(tmp_path / "token"),
    }
    submit(job, ACCESS_POINTS)
    [result] = personal_pool.jobs().wait(60)
    claims = jwt.decode(result.stdout, personal_pool.token_key, ["ES256"], audience="ANY")
    assert claims["sub"] == personal_pool.owner
