"""Tests of PostgreSQL databases that are not writable UTF-8 ones."""

import secrets

import pytest
import sqlalchemy as sa

from inkwatch.central import review
from inkwatch.central.collector import Collector, build_collector_options
from inkwatch.central.database import open_database
from inkwatch.central.messages import parse_message
from inkwatch.central.store import store_messages
from inkwatch.config import CentralSettings, MqttSettings
from inkwatch.errors import InkwatchError, SettingsError
from inkwatch.mqtt_client import MqttConnection
from tools.harness.broker import wait_until
from tools.harness.simulated_station import build_result_payload


def execute_statement(url, statement):
    with sa.create_engine(url, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT").connect() as connection:
        connection.exec_driver_sql(statement)


@pytest.fixture
def admin_url(postgresql_url):
    return sa.make_url(CentralSettings(database=postgresql_url).database)


@pytest.fixture
def create_database(admin_url):
    """A function that creates a database with the given encoding, and returns its URL."""

    def create(encoding="UTF8"):
        name = f"test_{secrets.token_hex(4)}"
        execute_statement(admin_url, f"CREATE DATABASE {name} ENCODING '{encoding}' LOCALE 'C' TEMPLATE template0")
        return admin_url.set(database=name)

    return create


def test_open_database_in_sql_ascii_stores_any_text(create_database, tmp_path):
    engine = open_database(tmp_path, str(create_database("SQL_ASCII")))
    payload = build_result_payload("a", 1, batch="день 日").decode("unicode_escape").encode()
    store_messages(engine, [parse_message("inkwatch/a/results", payload)])
    with engine.connect() as connection:
        (paper,) = review.list_papers(connection, review.PaperFilter(batch="день 日"))
    engine.dispose()
    assert paper.payload.encode() == payload


def test_open_database_in_latin1_is_refused_by_name(create_database, tmp_path):
    with pytest.raises(SettingsError, match="has the encoding LATIN1"):
        open_database(tmp_path, str(create_database("LATIN1")))


def test_open_database_without_insert_privilege_is_refused_by_name(create_database, tmp_path):
    url = create_database()
    open_database(tmp_path, str(url)).dispose()
    execute_statement(url, f"CREATE ROLE {url.database} LOGIN IN ROLE pg_read_all_data")
    with pytest.raises(SettingsError, match="read-only for this user"):
        open_database(tmp_path, str(url.set(username=url.database)))


def test_read_only_database_is_refused_at_start_and_loses_nothing_later(
    create_database, admin_url, start_mosquitto, start_subscriber, tmp_path
):
    url = create_database()
    engine = open_database(tmp_path, str(url))
    broker = start_mosquitto()
    connection = MqttConnection(broker.url, MqttSettings(), build_collector_options(tmp_path, engine))
    collector = Collector(connection, engine)
    connection.thread.start()
    publisher = start_subscriber(broker).client

    def publish_and_get_error():
        publisher.publish("inkwatch/a/results", build_result_payload("a", 1), qos=1).wait_for_publish()
        collector.poll()
        return collector.get_health_error()

    try:
        execute_statement(admin_url, f"ALTER DATABASE {url.database} SET default_transaction_read_only = on")
        engine.dispose()
        with pytest.raises(InkwatchError, match="the database is read-only"):
            open_database(tmp_path, str(url))
        wait_until(lambda: publish_and_get_error() == "the database is not writable", "the error")
        execute_statement(admin_url, f"ALTER DATABASE {url.database} RESET default_transaction_read_only")
        collector.poll()
        with engine.connect() as database_connection:
            assert review.count_papers(database_connection, review.PaperFilter()) == 1
    finally:
        connection.close()
        engine.dispose()
