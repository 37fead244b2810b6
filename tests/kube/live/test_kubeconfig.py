"""What a kubeconfig's fields come to. No test here makes a connection."""

import asyncio
import ssl

import pytest

from moorage import InputError
from moorage.kube.live.credentials import load_credentials
from moorage.kube.live.proxies import proxy_for

TEXT = """
current-context: it
contexts: [{{name: other, context: {{cluster: other}}}}, {{name: it, context: {{cluster: it, user: me}}}}]
clusters: [{{name: it, cluster: {{server: "https://127.0.0.1:1/", {cluster}}}}}]
users: [{{name: me, user: {{{user}}}}}]
"""


@pytest.fixture
def load(tmp_path):
    def load(cluster="", user=""):
        (path := tmp_path / "kubeconfig").write_text(TEXT.format(cluster=cluster, user=user))
        return asyncio.run(load_credentials(path))

    return load


@pytest.mark.parametrize("value", ["no", "No", "NO", "n", "off", "false", '"false"', "null"])
def test_every_spelling_of_false_keeps_verification_on(load, value):
    tls = load(f"insecure-skip-tls-verify: {value}").tls
    assert (tls.verify_mode, tls.check_hostname) == (ssl.CERT_REQUIRED, True)


@pytest.mark.parametrize("value", ["true", "yes", "On"])
def test_true_turns_verification_off(load, value):
    assert load(f"insecure-skip-tls-verify: {value}").tls.verify_mode == ssl.CERT_NONE


@pytest.mark.parametrize("value", ["never", "1", "[]", '""', '"true"'])
def test_any_other_value_is_refused(load, value):
    with pytest.raises(InputError, match="insecure-skip-tls-verify"):
        load(f"insecure-skip-tls-verify: {value}")


def test_impersonation_becomes_headers(load):
    found = load(user="token: t, as: ann, as-uid: 7, as-groups: [a, b], as-user-extra: {acme.com/team: [x, y]}")
    assert found.server == "https://127.0.0.1:1"
    assert found.headers == (
        ("Authorization", "Bearer t"),
        ("Impersonate-User", "ann"),
        ("Impersonate-Uid", "7"),
        ("Impersonate-Group", "a"),
        ("Impersonate-Group", "b"),
        ("Impersonate-Extra-acme.com%2Fteam", "x"),
        ("Impersonate-Extra-acme.com%2Fteam", "y"),
    )


def test_a_password_becomes_basic_authentication(load):
    assert load(user="username: ann, password: secret").headers == (("Authorization", "Basic YW5uOnNlY3JldA=="),)


@pytest.mark.parametrize(
    ("user", "cause"),
    [
        ("as-groups: [a]", "need `as`"),
        ('as: "ann\\nbob"', "one line"),
        ("token: [hunter2]", "token: Expected"),
        ("client-certificate-data: aHVudGVyMg==", "needs client-key"),
        ("client-certificate-data: aHVudGVyMg==, client-key-data: aHVudGVyMg==", "cannot load the credentials"),
        ("tokenFile: missing", "missing"),
    ],
)
def test_a_bad_user_is_named_and_not_quoted(load, user, cause):
    with pytest.raises(InputError, match=cause) as caught:
        load(user=user)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("server", "entries", "is_direct"),
    [
        ("api.corp.test", "corp.test", True),
        ("corp.test", "other.test, CORP.test", True),
        ("api.corp.test", ".corp.test", True),
        ("api.corp.test", "*.corp.test", True),
        ("corp.test", ".corp.test", False),
        ("megacorp.test", "corp.test", False),
        ("api.corp.test", "corp.test:6443", True),
        ("api.corp.test", "corp.test:443", False),
        ("192.0.2.9", "192.0.2.0/24", True),
        ("192.0.2.9", "192.0.2.0/29,,[", False),
        ("192.0.2.9", "192.0.2.9:6443", True),
        ("[2001:db8::1]", "192.0.2.0/24,2001:db8::/32", True),
        ("[2001:db8::1]", "[2001:db8::1]:6443", True),
        ("api.corp.test", "*", True),
        ("127.0.0.2", "", True),
        ("[::1]", "", True),
    ],
)
def test_no_proxy_is_read_as_go_reads_it(monkeypatch, server, entries, is_direct):
    monkeypatch.setenv("HTTPS_PROXY", "127.0.0.1:1")
    monkeypatch.setenv("NO_PROXY", entries)
    monkeypatch.delenv("no_proxy", raising=False)
    assert proxy_for(f"https://{server}:6443", "") == (None if is_direct else "http://127.0.0.1:1")
