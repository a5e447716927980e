"""Tests of loading, merging and validating the settings."""

import os
import re
from argparse import ArgumentParser
from operator import attrgetter
from pathlib import Path

import pytest
import sqlalchemy as sa

from inkwatch.cli import options
from inkwatch.config import Settings, list_setting_keys, load_settings
from inkwatch.errors import SettingsError

SYSTEMD_DIRECTORY = Path(__file__).parents[2] / "systemd"


@pytest.fixture
def load_text(tmp_path):
    """A function that saves its text as site.toml and loads it with the given overrides."""

    def write_and_load(text, encoding="utf-8", **overrides):
        path = tmp_path / "site.toml"
        path.write_bytes(text.encode(encoding))
        return load_settings(path, overrides)

    return write_and_load


@pytest.fixture
def example_text():
    """The example station configuration, followed by the `[central]` section of the central server's."""
    _, header, central_section = (SYSTEMD_DIRECTORY / "central.toml").read_text().partition("[central]")
    return (SYSTEMD_DIRECTORY / "inkwatch.toml").read_text() + header + central_section


def test_example_config_lists_every_setting(example_text):
    expected_names = {key.rpartition(".")[2] for key in list_setting_keys()}
    assert set(re.findall(r"^#?(\w+) =", example_text, re.MULTILINE)) == expected_names


def test_example_config_commented_values_equal_defaults(load_text, example_text):
    defaults = Settings().model_dump()
    sections = [defaults, *(value for value in defaults.values() if isinstance(value, dict))]
    names_with_default = {name for section in sections for name, value in section.items() if value not in (None, ())}
    uncommented_text = re.sub(rf"^#(?=({'|'.join(names_with_default)}) =)", "", example_text, flags=re.MULTILINE)
    # `central.port` has a default, but `metrics.port` has none.
    assert load_text(uncommented_text.replace("port = 9464", "")) == load_text(example_text)


def test_load_settings_bom_and_crlf_are_accepted(load_text):
    settings = load_text('\ufeffstation = "класс-1"\r\n[folder]\r\nquiet_seconds = 2\r\n')
    assert settings == Settings(station="класс-1", folder={"quiet_seconds": 2})


def test_load_settings_relative_path_resolves_against_file_unless_overridden(load_text, tmp_path):
    settings = load_text('watch = "in"\nstate = "st"', state=Path("here"))
    assert (settings.watch, settings.state) == (tmp_path / "in", Path("here"))


def test_load_settings_override_replaces_only_its_own_key(load_text):
    text = 'station = "a"\ndevice = "cpu"\npapers = { by = "pages", pages = 4 }'
    settings = load_text(text, station="b", device=None, papers={"by": None, "pages": 2})
    assert settings == Settings(station="b", device="cpu", papers={"by": "pages", "pages": 2})


def test_resolve_settings_omitted_option_keeps_file_value(tmp_path):
    path = tmp_path / "site.toml"
    path.write_text('device = "cpu"\npapers = { by = "pages", pages = 4 }')
    parser = ArgumentParser()
    options.add_settings_options(parser, *options.CHECKING_OPTIONS)
    settings = options.resolve_settings(parser.parse_args(["--config", str(path), "--pages", "2"]))
    assert settings == Settings(device="cpu", papers={"by": "pages", "pages": 2})


def test_load_settings_environment_and_dotenv_file_are_ignored(load_text, tmp_path, monkeypatch):
    for name in ("station", "STATION", "INKWATCH_STATION"):
        monkeypatch.setenv(name, "from-environment")
    (tmp_path / ".env").write_text("device=cpu\n")
    monkeypatch.chdir(tmp_path)
    assert load_text("") == Settings()


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ('brokr = "x"', "brokr: no such setting; did you mean broker?"),
        ('Station = "x"', "Station: no such setting; did you mean station?"),
        ("[mqtt]\nquiet_seconds = 1", "mqtt.quiet_seconds: no such setting; did you mean folder.quiet_seconds?"),
        ('device = "gpu"', "device: Input should be 'auto', 'tensorrt', 'cuda' or 'cpu'"),
        ('broker = "central:1883"', "broker: write it as mqtt://HOST:PORT"),
        ('broker = "mqtt://central:port"', "broker: Port could not be cast"),
        ('station = "room/12"', "station: use up to 100 letters"),
        ("folder.quiet_seconds = nan", "folder.quiet_seconds: Input should be a finite number"),
        ("papers.pages = 4", 'papers: by = "pages" and pages = N must be set together'),
        ('papers = { by = "name", pattern = "(" }', "papers.pattern: Input should be a valid regular expression"),
        ("checking.ignore = [{ box = [0.5, 0, 0.2, 1] }]", "checking.ignore.0: box is [left, top, right, bottom]"),
        ("checking.weights = { runs = 0 }", "checking.weights: give at least one scorer a weight above 0"),
        ('broker = "mqtt://a"\nmqtt.ca_file = "ca"', "write its URL with mqtts://"),
        ('central.key_file = "key"', "central: key_file needs a certificate_file"),
        ('central.database = "postgresql://a:port/b"', "central.database: write it as postgresql://USER@HOST:PORT"),
        ('watch = "in"\nstate = "in/state"', "state lies inside watch"),
        ('analyses = "sums"', "analyses: write it as a list, in [brackets]"),
        ('watch = ""', "watch: give a path"),
        ("station = room", "not valid TOML: Invalid value (at line 1"),
    ],
)
def test_load_settings_invalid_value_reports_file_key_and_hint(load_text, text, expected_message):
    with pytest.raises(SettingsError, match=r"site\.toml: ") as error_info:
        load_text(text)
    assert expected_message in str(error_info.value)


def test_load_settings_missing_file_is_rejected(tmp_path):
    with pytest.raises(SettingsError, match=r"missing\.toml: No such file"):
        load_settings(tmp_path / "missing.toml")


def test_load_settings_utf16_file_is_rejected_with_hint(load_text):
    with pytest.raises(SettingsError, match="save it as UTF-8"):
        load_text('station = "a"', "utf-16")


@pytest.mark.parametrize("text", ['broker = "mqtt://me:hunter2@central"', 'mqtt.password = "hunter2"'])
def test_load_settings_misplaced_password_is_not_echoed(load_text, text):
    with pytest.raises(SettingsError, match="password_file") as error_info:
        load_text(text)
    assert "hunter2" not in str(error_info.value)


@pytest.mark.parametrize(
    ("text", "expected_setting"),
    [
        ('broker = "mqtt://central.example"', "mqtt.allow_plaintext"),
        ('broker = "MQTT://192.0.2.1:1883"', "mqtt.allow_plaintext"),
        ('broker = "mqtt://[2001:db8::1]"', "mqtt.allow_plaintext"),
        ('broker = "mqtt://localhost.example"', "mqtt.allow_plaintext"),
        ('broker = "mqtt://127.0.0.1.example"\ncentral.allow_plaintext = true', "mqtt.allow_plaintext"),
        ('central.address = "0.0.0.0"', "central.allow_plaintext"),
        ('central.address = "::"\nmqtt.allow_plaintext = true', "central.allow_plaintext"),
    ],
)
def test_load_settings_remote_plaintext_is_rejected_unless_allowed(load_text, text, expected_setting):
    with pytest.raises(SettingsError, match=f"unencrypted.* {expected_setting} = true"):
        load_text(text)
    assert attrgetter(expected_setting)(load_text(f"{text}\n{expected_setting} = true"))


@pytest.mark.parametrize(
    "url", ["mqtt://LocalHost:1883", "mqtt://127.0.0.1", "mqtt://[::1]", "mqtts://central.example"]
)
def test_load_settings_loopback_or_encrypted_broker_is_accepted(load_text, url):
    assert load_text(f'broker = "{url}"').broker == url


def test_load_settings_remote_address_with_certificate_is_accepted(load_text):
    assert load_text('central = { address = "0.0.0.0", certificate_file = "a.pem" }').central.address == "0.0.0.0"


@pytest.mark.parametrize(
    ("location", "environment", "expected_sslmode"),
    [
        ("db.example/exams", {}, "require"),
        ("/exams?host=localhost:5432&host=db.example:5432", {}, "require"),
        ("localhost/exams?hostaddr=192.0.2.1", {}, "require"),
        ("/exams", {"PGHOST": "db.example"}, "require"),
        ("db.example/exams?sslmode=disable", {}, "disable"),
        ("db.example/exams", {"PGSSLMODE": "verify-full"}, None),
        ("localhost/exams", {}, None),
        ("[::1]:5432/exams", {}, None),
        ("/exams?host=/run/postgresql", {}, None),
        ("/exams", {}, None),
    ],
)
def test_load_settings_remote_database_requires_tls_by_default(
    load_text, monkeypatch, location, environment, expected_sslmode
):
    monkeypatch.setattr(os, "environ", environment)
    url = sa.make_url(load_text(f'central.database = "postgresql://me:p%40ss@{location}"').central.database)
    assert (url.query.get("sslmode"), url.password, url.database) == (expected_sslmode, "p@ss", "exams")
