import pytest
import sqlalchemy as sa

from inkwatch.errors import SettingsError
from inkwatch.migrations import DatabaseSchema

REVISION_TEMPLATE = """
from alembic import op
revision = {revision!r}
down_revision = {down_revision!r}
def upgrade():
    op.execute({statement!r})
"""
CREATE_TABLE = "CREATE TABLE items (first)"
ADD_COLUMN = "ALTER TABLE items ADD COLUMN second"


@pytest.fixture
def engine(tmp_path):
    return sa.create_engine(f"sqlite:///{tmp_path}/test.sqlite", poolclass=sa.NullPool)


@pytest.fixture
def build_schema(tmp_path):
    """A function that returns a schema with one revision for each SQL statement."""
    versions_directory = tmp_path / "100% versions"  # Alembic's configuration treats % and spaces specially.
    versions_directory.mkdir()

    def build(*statements):
        for index, statement in enumerate(statements):
            source = REVISION_TEMPLATE.format(
                revision=str(index + 1), down_revision=str(index) if index else None, statement=statement
            )
            (versions_directory / f"v{index + 1}.py").write_text(source)
        return DatabaseSchema(
            versions_directory=versions_directory,
            latest_format=len(statements),
            read_format=lambda connection: connection.exec_driver_sql("PRAGMA user_version").scalar_one(),
            write_format=lambda connection, number: connection.exec_driver_sql(f"PRAGMA user_version = {number}"),
        )

    return build


def read_format_and_columns(schema, engine):
    with engine.connect() as connection:
        return schema.read_format(connection), [
            column["name"] for column in sa.inspect(connection).get_columns("items")
        ]


def test_upgrade_format_1_without_version_table_runs_only_later_revisions(build_schema, engine):
    with engine.begin() as connection:
        connection.exec_driver_sql(CREATE_TABLE)
        connection.exec_driver_sql("PRAGMA user_version = 1")
    schema = build_schema(CREATE_TABLE, ADD_COLUMN)
    schema.upgrade(engine, "test")
    assert read_format_and_columns(schema, engine) == (2, ["first", "second"])


def test_upgrade_with_failing_revision_rolls_back(build_schema, engine):
    build_schema(CREATE_TABLE).upgrade(engine, "test")
    schema = build_schema(CREATE_TABLE, ADD_COLUMN, "invalid SQL")
    with pytest.raises(sa.exc.OperationalError, match="syntax error"):
        schema.upgrade(engine, "test")
    assert read_format_and_columns(schema, engine) == (1, ["first"])


def test_upgrade_newer_format_raises_settings_error(build_schema, engine):
    build_schema(CREATE_TABLE, ADD_COLUMN).upgrade(engine, "test")
    with pytest.raises(SettingsError, match=r"test has format 2, from a newer Inkwatch\. .* up to 1"):
        build_schema(CREATE_TABLE).upgrade(engine, "test")
