"""Tests of `make demo`."""

import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from PIL import Image
from werkzeug.security import check_password_hash


def test_demo_with_embedded_broker_ends_with_table_and_image_path(tmp_path):
    command = [sys.executable, "-m", "tools.demo", "--embedded-broker", "--out", tmp_path]
    output = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)

    table_rows = re.findall(r"^(C\d+) +synthetic-\S+ +(\d) +(\w+) +[01]\.\d{3} +(\d+)$", output, re.MULTILINE)
    assert table_rows == [
        ("C101", "1", "one_hand", "0"),
        ("C102", "1", "one_hand", "0"),
        ("C103", "2", "second_hand", "1"),
        ("C104", "1", "second_hand", "1"),
    ]
    assert re.search(r"^essay +12 +C105 +missing", output, re.MULTILINE)
    assert "4 checked, 1 missing, 0 incomplete, 0 unchecked, 0 unassigned" in output
    assert "{" not in output
    image_path = Path(output.splitlines()[-1].partition(": ")[2])
    assert "forged" in image_path.name
    with Image.open(image_path) as image:
        assert image.format == "JPEG"

    state_directory = tmp_path / "central/state"
    assert f"central --state {state_directory}" in output
    assert f"Log in as admin, with the password in {state_directory / 'initial-password'}" in output
    password = (state_directory / "initial-password").read_text()
    with closing(sqlite3.connect(state_directory / "central.sqlite")) as database:
        ((name, password_hash),) = database.execute("SELECT name, password_hash FROM reviewers")
        assert (name, check_password_hash(password_hash, password)) == ("admin", True)
        assert database.execute("SELECT count(*) FROM papers").fetchone() == (4,)
        assert database.execute("SELECT count(DISTINCT paper_id) FROM image_parts").fetchone() == (2,)
