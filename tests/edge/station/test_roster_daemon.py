"""An end-to-end test of a station that gets its roster from the central server, and is rechecked."""

import json

from tools.harness.broker import wait_until
from tools.synth.barcodes import add_barcode_label
from tools.synth.papers import PaperOptions
from tools.synth.samples import write_sample


def test_recheck_running_station_with_central_roster_keeps_id_and_decision(
    broker, create_station, create_central, tmp_path
):
    roster_path = tmp_path / "roster.csv"
    roster_path.write_text("exam,candidate,sheet_code\nessay,C1,0071\nessay,C1,9342\n")
    central = create_central(broker, roster=str(roster_path)).start()
    station = create_station(broker)
    write_sample(station.watch_directory / "first.tif", [1] * 6, 0, PaperOptions(dpi=200))
    add_barcode_label(station.watch_directory / "first.tif", "0071")
    central.wait_for_broker()
    station.start()

    def wait_for_paper(**expected_fields):
        def find_paper():
            papers = central.fetch_json("/api/papers").get("items", [])
            return next((paper for paper in papers if expected_fields.items() <= paper.items()), None)

        wait_until(find_paper, f"a paper with {expected_fields}")
        return find_paper()

    paper = wait_for_paper(candidate="C1", missing_sheets=["9342"])
    central.submit_form(f"/papers/{paper['id']}", f"/papers/{paper['id']}", decision="same_hand")

    station.configure(checking__flagged_per_thousand=1)
    for options in (["--dry-run"], []):
        process = station.run_command("recheck", "--exam", "essay", "--json", *options)
        assert process.returncode == 0, process.stderr
        assert json.loads(process.stdout)["revision"] == paper["revision"] + 1
    rechecked = wait_for_paper(paper_id=paper["paper_id"], revision=paper["revision"] + 1)
    assert rechecked["threshold"] > paper["threshold"]
    assert (rechecked["id"], rechecked["decision"]) == (paper["id"], "same_hand")
    assert central.fetch_json("/api/papers")["total"] == 1
