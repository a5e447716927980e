"""End-to-end tests of the daemon, with a real directory, the bundled models and a real broker."""

import json
import os
import shutil
import signal
import socket
import urllib.request
from pathlib import Path

import jsonschema
import pytest
from PIL import Image

from tests.support.synthetic_pages import encode_png, render_chinese_page, render_formula_page, render_worksheet
from tools.harness.broker import find_free_port, wait_until

RESULT_SCHEMA = json.loads((Path(__file__).parents[3] / "docs/result.schema.json").read_text())


def read_change_times(directory):
    return {path: path.stat().st_ctime_ns for path in directory.rglob("*")}


def fetch_metrics(port):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}/metrics") as response:
        return response.read().decode()


@pytest.mark.usefixtures("all_cores")
def test_daemon_mixed_files_give_one_result_per_paper(start_mosquitto, start_subscriber, create_station, samples):
    broker = start_mosquitto()
    subscriber = start_subscriber(broker)
    daemon = create_station(broker)
    watch_directory = daemon.watch_directory
    shutil.copy(samples["clean"][0], watch_directory / "early.tif")
    daemon.start()
    (watch_directory / "room 3").mkdir()
    shutil.copy(samples["forged"][0], watch_directory / "room 3/forged.tif")
    shutil.copy(samples["other"][0], watch_directory / os.fsdecode(b"\xf0\xe0.dat"))
    shutil.copy(samples["clean"][0], watch_directory / "z-copy.tif")
    (watch_directory / "truncated.tif").write_bytes(samples["two-pages"][0].read_bytes()[:-5000])
    (watch_directory / "early.tif.index.xml").write_text("<pages>1</pages>")
    Image.new("L", (1654, 2339), 250).save(watch_directory / "blank.png", dpi=(200, 200))
    original_change_times = read_change_times(watch_directory)

    results = {result["files"][0]["name"]: result for result in subscriber.wait_for_results(6)}
    wait_until(lambda: daemon.get_status()["results"]["delivered"] == 6, "the acknowledgments")
    assert daemon.stop() == 0
    assert {name: result["reason"] or result["verdict"] for name, result in results.items()} == {
        "early.tif": "one_hand",
        "room 3/forged.tif": "second_hand",
        "\\xf0\\xe0.dat": "one_hand",
        "truncated.tif": "truncated",
        "blank.png": "blank",
        "z-copy.tif": "duplicate",
    }
    assert sorted(result["sequence"] for result in subscriber.get_payloads("results")) == [1, 2, 3, 4, 5, 6]
    assert results["z-copy.tif"]["copy_of"] == "early.tif"
    for result in results.values():
        jsonschema.validate(result, RESULT_SCHEMA)
    assert {topic for topic, _ in subscriber.messages} == {
        f"inkwatch/room-12/{suffix}" for suffix in ("results", "status", "stats")
    }
    assert daemon.get_status()["files"] == {"total": 7, "read": 4, "rejected": 1, "duplicate": 1, "skipped": 1}
    assert read_change_times(watch_directory) == original_change_times

    expected = json.loads(daemon.run_command("check", str(samples["forged"][0]), "--json").stdout)
    for key in ("paper_id", "verdict", "pages", "regions", "reference", "device", "made_by"):
        assert results["room 3/forged.tif"][key] == expected[key]


@pytest.mark.usefixtures("all_cores")
def test_daemon_kill_and_restart_publishes_states_and_repeats_no_result(
    broker, start_subscriber, create_station, samples
):
    subscriber = start_subscriber(broker)
    daemon = create_station(broker).start()
    shutil.copy(samples["clean"][0], daemon.watch_directory)
    wait_until(lambda: daemon.get_status().get("results", {}).get("delivered"), "the delivery")
    daemon.stop(signal.SIGKILL)
    wait_until(lambda: {"state": "offline"} in subscriber.get_payloads("status"), "the last will")
    assert not daemon.get_status()["running"]
    daemon.start()
    shutil.copy(samples["other"][0], daemon.watch_directory)
    assert [result["files"][0]["name"] for result in subscriber.wait_for_results(2)] == ["clean.tif", "other.tif"]
    daemon.stop()
    wait_until(lambda: subscriber.get_payloads("status")[-1]["state"] == "stopped", "the state `stopped`")
    assert [status["state"] for status in subscriber.get_payloads("status")] == [
        "online",
        "offline",
        "online",
        "stopped",
    ]
    assert subscriber.get_payloads("status")[0]["device"] == subscriber.get_payloads("results")[0]["device"]


def test_daemon_initially_empty_growing_file_is_one_paper(broker, start_subscriber, create_station, samples):
    subscriber = start_subscriber(broker)
    daemon = create_station(broker, folder__incomplete_seconds=60).start()
    path = daemon.watch_directory / "scan.tif"
    with Image.open(samples["two-pages"][0]) as image:
        first_page = image.copy()
        image.seek(1)
        second_page = image.copy()
    path.touch()
    wait_until(lambda: daemon.get_status().get("waiting"), "the empty file to be detected")
    first_page.save(path, dpi=(200, 200))
    subscriber.wait_for_results(1)
    first_page.save(path, dpi=(200, 200), save_all=True, append_images=[second_page])
    original, revised = subscriber.wait_for_results(2)
    assert [(len(result["pages"]), result["revision"]) for result in (original, revised)] == [(1, 1), (2, 2)]
    assert revised["paper_id"] == original["paper_id"]


def test_daemon_late_sheet_by_another_writer_flags_paper(broker, start_subscriber, create_station, samples):
    subscriber = start_subscriber(broker)
    daemon = create_station(broker, papers__by="folder").start()
    paper_directory = daemon.watch_directory / "007"
    paper_directory.mkdir()
    shutil.copy(samples["clean"][0], paper_directory / "1.tif")
    subscriber.wait_for_results(1)
    (paper_directory / "1.tif").unlink()
    shutil.copy(samples["other"][0], paper_directory / "2.tif")
    original, revised = subscriber.wait_for_results(2)
    assert (original["verdict"], revised["verdict"], revised["revision"]) == ("one_hand", "second_hand", 2)
    assert {region["page"] for region in revised["regions"]} == {2}


def test_daemon_without_broker_logs_exports_retries_and_serves_metrics(create_station, samples):
    port = find_free_port()
    daemon = create_station(metrics__port=port, checking__page_timeout_seconds=0.0001).start()
    shutil.copy(samples["forged"][0], daemon.watch_directory)
    wait_until(lambda: "revision 1: timed_out" in daemon.log, "the rejection")
    daemon.configure(checking__page_timeout_seconds=60)
    daemon.process.send_signal(signal.SIGHUP)
    wait_until(lambda: daemon.log.count("watches") == 2, "the reload")
    assert daemon.run_command("retry", "unknown.tif").returncode == 1
    assert "forged.tif" in daemon.run_command("retry").stdout
    wait_until(lambda: "revision 2: second_hand" in daemon.log, "the retry")
    rejected, revised = map(json.loads, daemon.run_command("export").stdout.splitlines())
    assert (revised["paper_id"], revised["revision"]) == (rejected["paper_id"], 2)
    assert f"paper {revised['paper_id']} revision 2" in daemon.log
    assert revised["files"][0]["sha256"] not in daemon.log
    wait_until(lambda: 'inkwatch_papers{kind="second_hand"} 1.0' in fetch_metrics(port), "the metrics")
    assert "1 second_hand" in daemon.run_command("status").stdout


def test_daemon_under_systemd_sends_notifications_and_survives_bad_reloads(create_station):
    socket_name = f"inkwatch-test-{os.getpid()}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket:
        notify_socket.bind(f"\0{socket_name}")
        notify_socket.settimeout(60)

        def wait_for_notification(prefix):
            while not (message := notify_socket.recv(4096).decode()).startswith(prefix):
                pass
            return message

        daemon = create_station().start(
            env=os.environ | {"NOTIFY_SOCKET": f"@{socket_name}", "WATCHDOG_USEC": "120000000"}
        )
        wait_for_notification("READY=1")
        assert "device: " in daemon.log
        assert wait_for_notification("STATUS=").startswith("STATUS=0 files waiting, 0 results to send; broker: none")
        wait_for_notification("WATCHDOG=1")
        second_instance = daemon.run_command("run")
        assert second_instance.returncode == 78
        assert "another station is using" in second_instance.stderr

        daemon.configure(station="invalid/name")
        daemon.process.send_signal(signal.SIGHUP)
        wait_until(lambda: "keeping the old settings" in daemon.log, "the failed reload")
        wait_until(lambda: "keeping the old settings" in wait_for_notification("STATUS="), "the reported problem")
        daemon.configure(station="room-13", checking__writer_model="missing.onnx")
        daemon.process.send_signal(signal.SIGHUP)
        assert wait_for_notification("RELOADING=1").endswith("WATCHDOG_USEC=1800000000")
        assert wait_for_notification("READY=1").endswith("WATCHDOG_USEC=120000000")
        assert daemon.get_status()["station"] == "room-12"
        wait_until(lambda: "missing.onnx" in wait_for_notification("STATUS="), "the reported problem")
        daemon.process.terminate()
        wait_for_notification("STOPPING=1")
    assert daemon.process.wait(60) == 0


def test_daemon_default_station_id_is_unique_and_persistent(create_station):
    def read_station_id(daemon):
        daemon.start()
        wait_until(lambda: "watches" in daemon.log, "the start")
        station_id = daemon.get_status()["station"]
        daemon.stop()
        return station_id

    daemon = create_station(station=None)
    station_id = read_station_id(daemon)
    assert read_station_id(create_station(station=None)) != station_id
    daemon.start()
    wait_until(lambda: daemon.log.count(f"station {station_id} watches") == 2, "the same station ID")


def test_daemon_readings_use_page_numbers_within_paper(broker, start_subscriber, create_station):
    subscriber = start_subscriber(broker)
    daemon = create_station(broker, analyses=["formulas", "sums", "text"], papers__by="folder")
    paper_directory = daemon.watch_directory / "paper"
    paper_directory.mkdir()
    (paper_directory / "1.png").write_bytes(encode_png(render_formula_page(["x+2=7", "3+5=8", "6x+3=42+5x"])[0], 300))
    (paper_directory / "2.png").write_bytes(encode_png(render_worksheet(["12+5=`17`", "30-4=`25`"])[0]))
    (paper_directory / "3.png").write_bytes(encode_png(render_chinese_page(["我们去学校"])[0]))
    daemon.start()
    wait_until(lambda: any(len(result["pages"]) == 3 for result in subscriber.get_payloads("results")), "all pages")
    result = subscriber.get_payloads("results")[-1]
    jsonschema.validate(result, RESULT_SCHEMA)
    assert (1, "x + 2 = 7") in [(formula["page"], formula["latex"]) for formula in result["formulas"]]
    assert [exercise["correct"] for exercise in result["exercises"] if exercise["page"] == 2] == [True, False]
    assert (3, "我们去学校") in [(line["page"], line["text"]) for line in result["lines"]]
