"""Decides which connections leave this machine, and so must be encrypted."""

import ipaddress
import os

_SOCKET_PATH_PREFIXES = ("/", "@")


def is_loopback_host(host: str) -> bool:
    """Return whether `host` is `localhost` or a loopback address. No name is resolved, since its address may change."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower().removesuffix(".") == "localhost"


def add_default_sslmode(database_url: str) -> str:
    """Add `sslmode=require` to `database_url` if its host is remote and it has no `sslmode`.

    libpq's default, `prefer`, falls back to plaintext. `PGSSLMODE` and a service file keep their own `sslmode`.
    """
    import sqlalchemy as sa  # It is slow to import, and few commands have a database URL.

    try:
        url = sa.make_url(database_url)
    except sa.exc.ArgumentError:
        # SQLAlchemy's message quotes a part of the URL, which may be the password.
        raise ValueError("write it as postgresql://USER@HOST:PORT/DATABASE, with a number for PORT") from None
    query = url.normalized_query
    if query.keys() & {"sslmode", "service"} or os.environ.keys() & {"PGSSLMODE", "PGSERVICE"}:
        return database_url
    host_lists = [
        *query.get("host", [url.host or os.environ.get("PGHOST", "")]),
        *query.get("hostaddr", [os.environ.get("PGHOSTADDR", "")]),
    ]
    hosts = ",".join(host_lists).split(",")
    if all(not host or host.startswith(_SOCKET_PATH_PREFIXES) or is_loopback_host(host) for host in hosts):
        return database_url
    return url.update_query_dict({"sslmode": "require"}).render_as_string(hide_password=False)
