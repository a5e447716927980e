import re
import subprocess
import sys
from pathlib import Path

import pytest

from inkwatch.errors import SettingsError

UNIT_DIRECTORY = Path(__file__).parents[1] / "systemd"
for_each_unit = pytest.mark.parametrize("unit_name", ["inkwatch.service", "inkwatch-central.service"])


@for_each_unit
def test_unit_passes_systemd_verification_and_security_threshold(unit_name, require_executable, tmp_path):
    unit_path = tmp_path / unit_name
    # systemd-analyze requires the executable to exist.
    unit_path.write_text((UNIT_DIRECTORY / unit_name).read_text().replace("/opt/inkwatch/bin/inkwatch", sys.executable))
    for arguments in (["verify", "--recursive-errors=no"], ["security", "--offline=true", "--threshold=30"]):
        process = subprocess.run(
            [require_executable("systemd-analyze"), *arguments, unit_path], capture_output=True, text=True
        )
        assert process.returncode == 0, process.stdout + process.stderr


@for_each_unit
def test_unit_settings_error_prevents_restart(unit_name):
    assert f"RestartPreventExitStatus={SettingsError.exit_code}\n" in (UNIT_DIRECTORY / unit_name).read_text()


def test_central_unit_home_is_its_state_directory():
    unit_text = (UNIT_DIRECTORY / "inkwatch-central.service").read_text()
    (state_directory_name,) = re.findall(r"^StateDirectory=(.+)$", unit_text, re.MULTILINE)
    assert f"\nEnvironment=HOME=/var/lib/{state_directory_name}\n" in unit_text
