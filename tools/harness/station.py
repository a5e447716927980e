"""Runs a real Inkwatch daemon as a subprocess, in a directory of its own."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any, Self

# INKWATCH_TEST_EXECUTABLE selects another installation, such as a wheel in its own virtual environment.
_EXECUTABLE_PATH = os.environ.get("INKWATCH_TEST_EXECUTABLE")
INKWATCH_COMMAND = [_EXECUTABLE_PATH] if _EXECUTABLE_PATH else [sys.executable, "-m", "inkwatch"]

_STOP_TIMEOUT_SECONDS = 60


class LocalDaemon:
    """The daemon `inkwatch <subcommand>`, with its configuration file and log in `directory`.

    The keys of `settings` are those of the configuration file, with `__` for each dot. A value of None omits the key.
    """

    def __init__(self, subcommand: str, directory: Path, **settings: Any) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.config_path = directory / "inkwatch.toml"
        self._subcommand = subcommand
        self._log_path = directory / f"{subcommand}.log"
        self._settings: dict[str, Any] = {}
        self.configure(**settings)

    def configure(self, **settings: Any) -> None:
        """Merge `settings` into the configuration file."""
        self._settings |= settings
        lines = [
            f"{key.replace('__', '.')} = {json.dumps(value)}\n"
            for key, value in self._settings.items()
            if value is not None
        ]
        self.config_path.write_text("".join(lines))

    def _build_command(self, *arguments: str) -> list[str]:
        return [*INKWATCH_COMMAND, *arguments, "--config", str(self.config_path)]

    def start(self, **popen_options: Any) -> Self:
        """Start the daemon as `process`, without waiting until it is ready."""
        with self._log_path.open("a") as log_file:
            self.process = subprocess.Popen(self._build_command(self._subcommand), stderr=log_file, **popen_options)
        return self

    def stop(self, signal_number: int = signal.SIGTERM) -> int:
        """Send `signal_number` to the daemon, and return its exit code."""
        self.process.send_signal(signal_number)
        return self.process.wait(_STOP_TIMEOUT_SECONDS)

    def run_command(self, *arguments: str, stdin_text: str = "") -> subprocess.CompletedProcess[str]:
        """Run `inkwatch <arguments>` with this daemon's configuration, and with `stdin_text` as standard input."""
        return subprocess.run(
            self._build_command(*arguments), input=stdin_text, capture_output=True, text=True, check=False
        )

    @property
    def log(self) -> str:
        """Everything that the daemon has logged, over all of its starts."""
        return self._log_path.read_text()


class LocalStation(LocalDaemon):
    """The daemon `inkwatch run`, which watches `watch_directory`."""

    def __init__(self, directory: Path, **settings: Any) -> None:
        super().__init__("run", directory, **{"watch": "scans", "state": "state"} | settings)
        self.watch_directory = directory / "scans"
        self.watch_directory.mkdir(exist_ok=True)

    def get_status(self) -> dict[str, Any]:
        """Return the output of `status --json`, or an empty dict until the station has created its ledger."""
        return dict(json.loads(self.run_command("status", "--json").stdout or "{}"))
