"""What is masked in text that may be published, and what is left readable."""

import shlex

import pytest

from personalpool.jobs.masking import Secrets

LONG = "Zq8" * 12


@pytest.mark.parametrize(
    "form",
    [
        "API_TOKEN=@@ next",
        "PGPASSWORD=@@",
        "password = @@",
        "fit --db-pass @@ --seed 7",
        "fit --apiKey=@@",
        "options=--token=@@",
        "['fit', '--password', '@@']",
        '{"client_secret": @@}',
        "Authorization: Bearer @@",
        "X-Api-Key: @@",
        "postgres://me:@@@host/db",
        "curl -u me:@@ host",
        "https://host/get?sig=@@",
    ],
)
def test_a_value_is_masked_by_what_stands_before_it(form):
    value = '"hunter2"' if form.endswith("}") else "hunter2"
    masked = Secrets().mask(form.replace("@@", value, 1))
    assert masked == form.replace("@@", "<secret>", 1)


@pytest.mark.parametrize(
    "token",
    [
        *(prefix + LONG for prefix in ("ghp_", "glpat-", "hf_", "sk-", "xoxb-", "pp1.eyJ")),
        "AKIA" + "Q8" * 8,
        f"-----BEGIN RSA PRIVATE KEY-----\n{LONG}\n{LONG}",
        f"\n{LONG}\n{LONG}\n-----END RSA PRIVATE KEY-----",
    ],
)
def test_a_token_is_masked_by_its_form(token):
    assert "Q8" not in Secrets().mask(f"got {token}").upper()


@pytest.mark.parametrize(
    "text",
    [
        "KeyError: 'name'",
        "syntax error near unexpected token `fi'",
        "Unexpected token: fi",
        "fit --max-tokens 1000 --tokenizer bert --token-file /run/t",
        "PWD=/home/me USE_AUTH=true AUTHOR=me",
        "https://host:8080/a@b",
        "docker run -u 1000:1000",
        "Invalid token in line 3",
        "Cannot read the password file",
    ],
)
def test_ordinary_text_stays(text):
    assert Secrets().mask(text) == text


def test_a_learnt_value_is_masked_in_any_spelling_and_where_a_line_cuts_it():
    secrets = Secrets()
    secrets.learn_variables({"A_SECRET": "p@ss word", "B_KEY": f"x{LONG}", "C_TOKEN": "1"})
    assert secrets.mask("1: p@ss word, p%40ss%20word") == "1: <secret>, <secret>"
    assert secrets.mask(f"({LONG[:20]})") == "(<secret>)"
    assert secrets.mask("." * 294 + "p@ss w") == "." * 294 + "<secret>"


def test_a_variable_that_was_given_to_a_command_is_masked(personal_pool):
    scope = personal_pool.scope()
    personal_pool.run_job(
        ["/bin/sh", "-c", "echo $A_TOKEN >&2; exit 1"], env={"A_TOKEN": "givenOnce"}
    )
    assert "stderr: <secret>" in scope.report()


@pytest.mark.parametrize("words", [["--password=Xy7'kQ9zLm42"], ["-u", "me:Xy7'kQ9 zLm42"]])
def test_a_secret_with_a_quote_is_masked_in_a_command_for_a_shell(words):
    secrets = Secrets()
    secrets.learn_arguments(words)
    assert "kQ9" not in secrets.mask(shlex.join(words))
