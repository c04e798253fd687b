"""Pretend credentials and stand-in images serve a job as the site's own would."""

import base64
import json
import re
import ssl
import subprocess
from pathlib import Path

import pytest

from personalpool import rehearse
from personalpool.slot import credentials, pretend_proxy

from support import PATIENCE
from support.work import write


@pytest.mark.parametrize(
    ("services", "handles", "files"),
    [
        ("box, scitokens", "", ["box.use", "scitokens.use"]),
        ("box", "box*read box*write box*read", ["box_read.use", "box_write.use"]),
        ("box", "box* box*read", ["box.use", "box_read.use"]),
        ("box", "dropbox*read", ["box.use"]),
        ("box*read", "", ["box_read.use"]),
    ],
)
def test_a_service_has_a_file_for_each_handle(services, handles, files):
    assert credentials.token_files(services, handles) == files


def test_openssl_takes_the_proxy_for_a_certificate_with_its_key():
    Path("proxy").write_bytes(pretend_proxy.pem("me", 0, 2**31))
    ssl.create_default_context().load_cert_chain("proxy")
    verify = ["openssl", "verify", "-check_ss_sig", "-CAfile", "proxy", "proxy"]
    assert subprocess.check_output(verify, text=True) == "proxy: OK\n"


def test_a_job_finds_its_credentials_where_a_site_puts_them():
    Path("tokens.inc").write_text("use_oauth_services = box, scitokens\nbox_oauth_resource_a = x\n")
    lines = """include : tokens.inc
box_oauth_permissions_b = read:/data
environment = BEARER_TOKEN_FILE=$$(CondorScratchDir)/.condor_creds/scitokens.use
x509userproxy = /nowhere/my.proxy
MY.SendCredential = true"""
    script = """echo $(ls .condor_creds); cat $_CONDOR_CREDS/box_b.use $BEARER_TOKEN_FILE
stat -c %a $X509_USER_PROXY ${KRB5CCNAME#FILE:}; ls *.proxy"""
    report = rehearse(write(script, lines), timeout=PATIENCE)
    assert (report.findings, report.warnings) == ([], [])
    files, wrapped, bare, *rest = report.results[0].stdout.splitlines()
    assert files == "box_a.use box_b.use scitokens.use"
    assert json.loads(wrapped)["access_token"] == bare
    claims = json.loads(base64.urlsafe_b64decode(bare.split(".")[1] + "=="))
    assert claims["exp"] > claims["iat"]
    assert rest == ["600", "600", "my.proxy"]
    assert sorted(path.suffix for path in Path(report.out).iterdir()) == [".err", ".out"]


def test_the_advice_for_an_image_with_a_tag_leads_to_a_pass(with_apptainer):
    Path("data:1,2").mkdir()
    Path("data:1,2/a").write_text("staged\n")
    file = write("cat /inside /staging/v:1/a", "container_image = /cvmfs/images.invalid/rocky:8")
    Path("job.sh").chmod(0o755)
    stand_ins = {"/staging/v:1": "data:1,2"}
    [finding] = rehearse(file, profile="ospool", stand_ins=stand_ins, timeout=PATIENCE).findings
    prefix = re.search(r"--stand-in (\S+)=PATH", str(finding))[1]
    stand_ins[prefix] = Path("tree").rename("rocky:8")
    report = rehearse(file, profile="ospool", stand_ins=stand_ins, timeout=PATIENCE)
    assert report.findings == []
    assert report.results[0].stdout == "in the image\nstaged\n"
