"""Tokens for `use_oauth_services`, from a real credd."""

import importlib.util
from pathlib import Path

import jwt
import pytest

from personalpool import OptionError, PersonalPool, SubmitError
from personalpool.htcondor import bindings

from support import PATIENCE, shell_job

with_tokens = pytest.mark.personal_pool(tokens=["scitokens", "box"], clock=10)


def printing(name, **commands):
    return shell_job(f"cat $_CONDOR_CREDS/{name}.use", **commands)


def claims(pool, jobs, audience):
    [result] = jobs.wait(PATIENCE)
    return jwt.decode(result.stdout, pool.token_key, ["ES256"], audience=audience)


@with_tokens
def test_a_job_gets_a_token_with_the_scopes_and_audience_it_asked_for(personal_pool):
    for scopes in ("read:/data, write:/out", "read:/other"):
        job = printing(
            "scitokens",
            use_oauth_services="scitokens",
            scitokens_oauth_permissions=scopes,
            scitokens_oauth_resource="https://data.example",
        )
        found = claims(personal_pool, personal_pool.submit(job), "https://data.example")
        assert (found["scope"], found["sub"]) == (scopes.replace(",", ""), personal_pool.owner)


@with_tokens
def test_a_queued_jobs_token_is_not_changed_and_a_handle_gives_another(personal_pool):
    waiting = personal_pool.submit(
        printing("box", use_oauth_services="box", box_oauth_permissions="read:/a", hold=True)
    )
    with pytest.raises(SubmitError, match="Give this one a handle"):
        personal_pool.submit(printing("box", use_oauth_services="box", box_oauth_permissions="b"))
    other = printing("box_two", use_oauth_services="box", box_oauth_permissions_two="read:/b")
    assert claims(personal_pool, personal_pool.submit(other), "ANY")["scope"] == "read:/b"
    waiting.release()
    assert claims(personal_pool, waiting, "ANY")["scope"] == "read:/a"


def test_the_bindings_get_a_token_and_no_log_or_report_has_a_secret(new_pool):
    pool = new_pool(tokens=["scitokens"], schedds=["ap1", "ap2"]).start()
    scope, key = pool.scope(), pool.token_key
    script = "\"-c 'cat $_CONDOR_CREDS/scitokens.use; exit 1'\""
    commands = {"executable": "/bin/sh", "arguments": script, "output": "out"}
    with pool.use_config():
        submit = bindings.htcondor().Submit(commands | {"use_oauth_services": "scitokens"})
        pool.schedds["ap2"].submit(submit)
    assert claims(pool, pool.jobs(), "ANY")["scope"] == ""
    assert "stdout: <token>" in scope.report()
    signature = Path("out").read_text().rpartition(".")[2]
    assert not [record for record in pool.logs() if signature in record.text]
    assert not [
        path for path in (pool.run_dir / "issuer").rglob("*") if path.stat().st_mode & 0o077
    ]
    assert pool.restart().token_key == key


@pytest.mark.parametrize("pool", [pytest.param(1, marks=with_tokens), 2])
def test_a_job_that_asks_for_a_service_which_the_pool_lacks_is_told_of_the_option(
    personal_pool, pool
):
    with pytest.raises(SubmitError, match="--token NAME"):
        personal_pool.submit(printing("igwn", use_oauth_services="igwn"))


def test_missing_packages_are_named_before_anything_is_written(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(OptionError, match=r"personalpool\[tokens\]"):
        PersonalPool("pool", tokens=["scitokens"])
    assert not Path("pool").exists()
