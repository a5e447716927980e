"""Tests that the documentation agrees with the repository."""

import hashlib
import re
from pathlib import Path
from typing import get_args

import pytest

from inkwatch import errors
from inkwatch.protocol.results import NotCheckedReason, UngradedReason, Verdict
from inkwatch_engines.model import BUNDLED_MODEL_DIRECTORY

ROOT = Path(__file__).parents[1]
MARKDOWN_PATHS = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("engines/inkwatch_engines/models/*.md")]

for_each_markdown_file = pytest.mark.parametrize("path", MARKDOWN_PATHS, ids=lambda path: str(path.relative_to(ROOT)))


def list_anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@for_each_markdown_file
def test_docs_relative_links_resolve(path):
    for link_path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", path.read_text()):
        target_path = path.parent / link_path if link_path else path
        assert target_path.exists()
        if anchor:
            assert anchor in list_anchors(target_path)


@for_each_markdown_file
def test_docs_tool_modules_exist(path):
    module_names = re.findall(r"\btools(?:\.\w+)+", path.read_text())
    assert [name for name in module_names if not (ROOT / f"{name.replace('.', '/')}.py").exists()] == []


def test_codes_page_lists_every_code():
    text = (ROOT / "docs/codes.md").read_text()
    codes = [*errors.Reason, *get_args(Verdict), *get_args(NotCheckedReason), *get_args(UngradedReason)]
    assert [code for code in codes if f"`{code}`" not in text] == []
    for error_class in (errors.InkwatchError, errors.SettingsError, errors.DeviceUnavailableError):
        assert f"| {error_class.exit_code} |" in text


def test_model_index_digests_match_bundled_files():
    text = (BUNDLED_MODEL_DIRECTORY / "README.md").read_text()
    file_names = re.findall(r"`(\w+\.onnx)`", text)
    digests = re.findall(r"`([0-9a-f]{12})`", text)
    actual_digests = {
        path.name: hashlib.sha256(path.read_bytes()).hexdigest()[:12] for path in BUNDLED_MODEL_DIRECTORY.glob("*.onnx")
    }
    assert dict(zip(file_names, digests, strict=True)) == actual_digests
