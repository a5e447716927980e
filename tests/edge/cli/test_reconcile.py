import json
import os

import pytest

from inkwatch import Inkwatch
from inkwatch.cli import main
from inkwatch.cli.display import print_results
from tools.synth.barcodes import add_barcode_label
from tools.synth.papers import PaperOptions
from tools.synth.samples import write_sample

ROSTER_TEXT = "exam,room,candidate,sheet_code\nlaw,7,C1,0091\nlaw,7,C1,17\nart,8,C2,55\n"
WHOLE = {"exam": "law", "candidate": "C1", "sheet_codes": ["0091", "17"]}
FIRST = WHOLE | {"sheet_codes": ["0091"]}
SECOND = WHOLE | {"sheet_codes": ["17"]}
UNASSIGNED = {"paper_id": "u", "verdict": "inconclusive", "reason": "unassigned_sheet", "sequence": 1}


@pytest.fixture
def roster_path(tmp_path):
    path = tmp_path / "roster.csv"
    path.write_text(ROSTER_TEXT)
    return path


def run_reconcile(roster_path, results, *options):
    results_path = roster_path.with_name("results.jsonl")
    defaults = {"station": "s", "paper_id": "p", "verdict": "one_hand"}
    results_path.write_text("".join(json.dumps(defaults | result) + "\n\n" for result in results))
    return main(["reconcile", str(results_path), "--roster", str(roster_path), *options])


@pytest.mark.parametrize(
    ("results", "expected_lists"),
    [
        ([], ["missing"]),
        ([WHOLE], []),
        ([WHOLE | {"verdict": "second_hand"}], []),
        ([FIRST], ["incomplete"]),
        ([WHOLE | {"verdict": "inconclusive", "reason": "blank"}], ["unchecked"]),
        ([FIRST, SECOND | {"station": "other"}], ["unchecked"]),
        ([WHOLE | {"sheet_codes": ["0091", "17", "moved to another candidate"]}], ["unchecked"]),
        ([WHOLE | {"revision": 2}, FIRST], []),
        ([WHOLE, FIRST | {"revision": 2}], ["incomplete"]),
        ([FIRST, UNASSIGNED], ["incomplete", "unassigned"]),
        ([WHOLE | {"replaces": ["u"], "sequence": 2}, UNASSIGNED], []),
        ([WHOLE | {"replaces": ["u"], "sequence": 2}, UNASSIGNED | {"sequence": 3}], ["unassigned"]),
        ([WHOLE, {"paper_id": "r", "verdict": "rejected", "reason": "truncated"}], ["unassigned"]),
        ([WHOLE, {"paper_id": "b", "verdict": "inconclusive", "reason": "blank"}], []),
        ([WHOLE | {"candidate": "C9"}], ["missing", "unassigned"]),
        ([{"pages": [{"codes": ["0091", "form"]}, {"codes": ["17"]}]}], []),
        ([{"pages": [{"codes": ["0091"]}, {"codes": ["17"]}, {"codes": ["55"]}]}], ["missing", "unassigned"]),
    ],
)
def test_reconcile_results_put_the_paper_in_the_expected_list(results, expected_lists, roster_path, capsys):
    exit_code = run_reconcile(roster_path, results, "--json", "--exam", "law")
    lists = json.loads(capsys.readouterr().out)
    assert list(lists) == ["missing", "incomplete", "unchecked", "unassigned"]
    assert [name for name, items in lists.items() if items] == expected_lists
    assert exit_code == (3 if expected_lists else 0)


def test_reconcile_without_json_prints_rooms_files_and_counts(roster_path, capsys):
    run_reconcile(roster_path, [FIRST, UNASSIGNED | {"files": [{"name": "\x1b.tif"}], "pages": [{"file_page": 3}]}])
    assert [" ".join(line.split()) for line in capsys.readouterr().out.splitlines() if line] == [
        "Exam Room Candidate Status Sheets on the roster",
        "art 8 C2 missing 55",
        "law 7 C1 incomplete 0091 17",
        "Unassigned Station Reason",
        "\\x1b.tif from page 3 s unassigned_sheet",
        "0 checked, 1 missing, 1 incomplete, 0 unchecked, 1 unassigned",
    ]


def test_reconcile_invalid_input_names_the_cause(roster_path, capsys):
    assert run_reconcile(roster_path, [WHOLE, {"verdict": None}]) == 1
    assert "results.jsonl: line 3 is not a result" in capsys.readouterr().err
    assert run_reconcile(roster_path, [WHOLE], "--exam", "lwa") == 78
    assert "the roster has no exam 'lwa'" in capsys.readouterr().err


def test_reconcile_after_check_with_roster_accounts_for_every_sheet(roster_path, tmp_path, capsys):
    scans = tmp_path / "scans"
    scans.mkdir()
    write_sample(scans / "1-helper.tif", [4] * 6, 1, PaperOptions(dpi=200))
    write_sample(scans / "2-rescan.tif", [3] * 9, 2, PaperOptions(dpi=200))
    (scans / "3-uncoded.tif").write_bytes((scans / "1-helper.tif").read_bytes())
    add_barcode_label(scans / "1-helper.tif", "17")
    add_barcode_label(scans / "2-rescan.tif", "0091")
    (scans / "4-first-scan.tif").write_bytes((scans / "2-rescan.tif").read_bytes())
    os.utime(scans / "4-first-scan.tif", (0, 0))

    with Inkwatch(roster=roster_path) as inkwatch:
        paper, unassigned = results = inkwatch.check(scans)
    assert (paper.exam, paper.candidate, paper.verdict) == ("law", "C1", "second_hand")
    assert [file.name for file in paper.files] == [f"{scans}/2-rescan.tif", f"{scans}/1-helper.tif"]
    assert [page.codes for page in paper.pages] == [["0091"], ["17"]]
    assert [page.name for page in paper.superseded] == [f"{scans}/4-first-scan.tif"]
    assert {region.page for region in paper.regions} == {2}
    assert (unassigned.verdict, unassigned.reason, unassigned.candidate) == ("inconclusive", "unassigned_sheet", None)

    print_results(results)
    header, first_row, *_ = capsys.readouterr().out.splitlines()
    assert (header.split()[:3], first_row.split()[:2]) == (["Exam", "Candidate", "Paper"], ["law", "C1"])

    assert run_reconcile(roster_path, [result.model_dump(mode="json") for result in results], "--json") == 3
    lists = json.loads(capsys.readouterr().out)
    assert [item["name"] for item in lists.pop("unassigned")] == [f"{scans}/3-uncoded.tif"]
    assert lists == {"missing": [{"exam": "art", "candidate": "C2"}], "incomplete": [], "unchecked": []}
