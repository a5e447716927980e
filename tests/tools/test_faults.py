import sys

import pytest

from tools.bench.faults import FAILURE_KEYS, run_with_faults
from tools.harness.broker import MOSQUITTO_PATH


@pytest.mark.long_running
@pytest.mark.skipif(not MOSQUITTO_PATH or sys.platform != "linux", reason="requires Mosquitto on Linux")
def test_deployment_with_every_fault_stores_each_paper_and_image_once(tmp_path):
    audit = run_with_faults(tmp_path, paper_count=40, kill_count=1, outage_count=1)
    assert {key: audit[key] for key in FAILURE_KEYS} == dict.fromkeys(FAILURE_KEYS, 0)
    assert (audit["papers stored"], audit["images stored"], audit["conflicts named"]) == (40, 33, 2)
