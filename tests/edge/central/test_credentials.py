"""Tests the credentials that `inkwatch central` creates in its state directory."""

import ssl
import stat
import urllib.error
import urllib.request

import pytest
import trustme

from inkwatch.central import accounts
from inkwatch.central.credentials import prepare_credentials
from inkwatch.central.database import open_database
from inkwatch.errors import SettingsError
from tools.harness.broker import wait_until


@pytest.fixture
def engine(state_directory):
    engine = open_database(state_directory)
    yield engine
    engine.dispose()


def test_server_first_start_creates_private_credentials_that_work_over_https(create_central, tmp_path):
    authority = trustme.CA()
    context = ssl.create_default_context()
    authority.configure_trust(context)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "review.pem")
    server = create_central(central__certificate_file=str(tmp_path / "review.pem")).start(umask=0)
    wait_until(lambda: "https://" in server.log, "the page")
    token_path, password_path = server.state_directory / "api-token", server.state_directory / "initial-password"
    for path in (token_path, password_path):
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        assert str(path) in server.log
        assert path.read_text() not in server.log

    url = f"https://127.0.0.1:{server.port}/api/papers"

    def fetch_status(headers=(), login=None):
        auth_handler = urllib.request.HTTPBasicAuthHandler()
        if login:
            auth_handler.add_password("inkwatch", url, *login)
        handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context), auth_handler
        try:
            response = urllib.request.build_opener(*handlers).open(urllib.request.Request(url, headers=dict(headers)))
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status

    assert fetch_status() == 401
    assert fetch_status({"Authorization": f"Bearer {token_path.read_text()}"}) == 200
    assert fetch_status(login=("admin", password_path.read_text())) == 200

    assert "at least 10" in server.run_command("central", "--add-reviewer", "admin", stdin_text="short\n").stderr
    completed = server.run_command("central", "--add-reviewer", "admin", stdin_text="long enough\n")
    assert (completed.returncode, completed.stdout) == (0, "saved the login 'admin', with the role supervisor\n")
    assert fetch_status(login=("admin", "long enough")) == 200
    assert not password_path.exists()


def test_prepare_credentials_on_restart_keeps_secrets_and_tightens_modes(state_directory, engine):
    api_token = prepare_credentials(state_directory, engine)
    paths = [state_directory / "api-token", state_directory / "initial-password"]
    expected = [(path.read_text(), 0o600) for path in paths]
    for path in paths:
        path.chmod(0o644)
    assert prepare_credentials(state_directory, engine) == api_token
    assert [(path.read_text(), stat.S_IMODE(path.stat().st_mode)) for path in paths] == expected


def test_prepare_credentials_with_existing_login_adds_none(state_directory, engine):
    with engine.begin() as connection:
        accounts.add_reviewer(connection, "R1", "long enough")
    prepare_credentials(state_directory, engine)
    with engine.connect() as connection:
        assert list(accounts.load_password_hashes(connection)) == ["R1"]
    assert not (state_directory / "initial-password").exists()


def test_prepare_credentials_after_last_login_is_removed_generates_new_password(state_directory, engine):
    prepare_credentials(state_directory, engine)
    old_password = (state_directory / "initial-password").read_text()
    with engine.begin() as connection:
        accounts.remove_reviewer(connection, "admin")
    prepare_credentials(state_directory, engine)
    assert (state_directory / "initial-password").read_text() != old_password


def test_prepare_credentials_with_edited_token_file_never_returns_weak_token(state_directory, engine):
    token_path = state_directory / "api-token"
    token_path.write_text("")
    assert len(prepare_credentials(state_directory, engine)) == 32
    token_path.write_text("a-token-that-the-site-chose\r\n")
    assert prepare_credentials(state_directory, engine) == "a-token-that-the-site-chose"
    for text in ("\n", "short"):
        token_path.write_text(text)
        with pytest.raises(SettingsError, match="at least 20"):
            prepare_credentials(state_directory, engine)
