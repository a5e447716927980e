"""An `inkwatch central` subprocess, and a temporary PostgreSQL server."""

import json
import os
import re
import shutil
import subprocess
import tempfile
import urllib.parse
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tools.harness.broker import find_free_port, wait_until
from tools.harness.station import LocalDaemon

_DEBIAN_POSTGRESQL_DIRECTORIES = map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))
PG_CTL_PATH = shutil.which("pg_ctl", path=":".join([os.environ.get("PATH", ""), *_DEBIAN_POSTGRESQL_DIRECTORIES]))


class LocalCentral(LocalDaemon):
    """A central server on a free loopback port, with its configuration, state and log in `directory`."""

    def __init__(self, directory: Path, **settings: Any) -> None:
        self.port = find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
        )
        self.state_directory = directory / "state"
        super().__init__("central", directory, state="state", central__port=self.port, **settings)

    def fetch_bytes(self, path: str, form: dict[str, str] | None = None) -> bytes:
        """Return the response body of a GET request for `path`, or of a POST of `form`, with the API token."""
        token_path = self.state_directory / "api-token"
        headers = {"Authorization": f"Bearer {token_path.read_text().strip()}"} if token_path.exists() else {}
        data = urllib.parse.urlencode(form).encode() if form else None
        with self._opener.open(urllib.request.Request(self.url + path, data, headers)) as response:
            return bytes(response.read())

    def submit_form(self, page_path: str, action_path: str, **fields: str) -> None:
        """Post `fields` to `action_path`, with the hidden fields of the page at `page_path`."""
        html = self.fetch_bytes(page_path).decode()
        hidden_fields = dict(re.findall(r'<input type="hidden" name="(\w+)" value="([^"]*)"', html))
        self.fetch_bytes(action_path, hidden_fields | fields)

    def fetch_json(self, path: str) -> dict[str, Any]:
        """Return the JSON object at `path`, or an empty one if the request fails, as it does during startup."""
        try:
            return dict(json.loads(self.fetch_bytes(path)))
        except OSError:
            return {}

    def wait_for_broker(self) -> None:
        """Wait until the collector has connected to the broker."""
        wait_until(lambda: "connected to the broker" in self.log, "the collector to connect")

    def wait_for_papers(self, min_count: int, timeout_seconds: float = 90) -> list[dict[str, Any]]:
        """Wait until at least `min_count` papers are stored, and return the 1,000 with the highest scores."""
        wait_until(
            lambda: self.fetch_json("/api/papers?limit=1").get("total", -1) >= min_count,
            f"{min_count} papers",
            timeout_seconds,
        )
        return list(self.fetch_json("/api/papers?limit=1000")["items"])

    def has_heat_maps(self, paper: dict[str, Any]) -> bool:
        """Return whether the review page shows a heat map for every region and reference of `paper`."""
        html = self.fetch_bytes(f"/papers/{paper['id']}").decode()
        return all(f"/{region['page']}/heat" in html for region in paper["regions"] + paper["reference"])


@contextmanager
def run_postgresql() -> Iterator[str]:
    """Run a new, empty PostgreSQL server on loopback, and yield its URL."""
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
    port = find_free_port()
    with tempfile.TemporaryDirectory() as directory:
        if user:
            shutil.chown(directory, user)

        def run_pg_ctl(*arguments: str) -> None:
            command = [str(PG_CTL_PATH), "--silent", "-D", "data", *arguments]
            subprocess.run(command, user=user, cwd=directory, check=True)

        run_pg_ctl("init", "-o", "--auth=trust --username=inkwatch --encoding=UTF8 --no-sync")
        run_pg_ctl("start", "--log", "log", "-o", f"-h 127.0.0.1 -p {port} -k ''")
        try:
            yield f"postgresql://inkwatch@127.0.0.1:{port}/postgres"
        finally:
            run_pg_ctl("stop", "--mode=immediate")
