import hashlib
from concurrent.futures import Future

import pytest
from PIL import Image

from inkwatch.workers.sharding import process_file
from inkwatch.workers.tasks import FIRST_SHARD, FileOpened, PageTask, TaskResult

PAGE_COUNT = 13


class ReadFirstPixel(PageTask):
    def process_scans(self, context, scans):
        return ((scan.number, int(scan.gray[0, 0])) for scan in scans)


def write_tiff(path, gray_level):
    pages = [Image.new("L", (600, 600), gray_level) for _ in range(PAGE_COUNT)]
    pages[0].save(path, save_all=True, append_images=pages[1:], compression="tiff_lzw", dpi=(200, 200))


def run_synchronously(task):
    future = Future()
    future.set_result(TaskResult(list(task.run(None))))
    return future


@pytest.mark.parametrize("worker_count", [1, 2, 3, 16])
def test_process_file_any_worker_count_keeps_page_order_and_hashes_once(worker_count, tmp_path):
    path = tmp_path / "long.tif"
    write_tiff(path, 200)
    headers = []

    def submit_task(task):
        future = run_synchronously(task)
        headers.extend(output for output in future.result().outputs if isinstance(output, FileOpened))
        return future

    result = process_file(submit_task, worker_count, ReadFirstPixel, path)
    assert result.pages == [(number, 200) for number in range(1, PAGE_COUNT + 1)]
    assert result.sha256 == hashlib.sha256(path.read_bytes()).hexdigest()
    assert [header.sha256 for header in headers if header.sha256] == [result.sha256]


def test_process_file_rewritten_between_shards_returns_only_the_new_content(tmp_path):
    path = tmp_path / "long.tif"
    write_tiff(path, 200)

    def submit_task(task):
        future = run_synchronously(task)
        if task.page_numbers == FIRST_SHARD:
            write_tiff(path, 100)
        return future

    result = process_file(submit_task, 2, ReadFirstPixel, path)
    assert result.pages == [(number, 100) for number in range(1, PAGE_COUNT + 1)]
    assert result.sha256 == hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.mark.parametrize(("output_count", "expected_page"), [(0, 8), (1, 8), (2, 11), (3, 14)])
def test_get_current_page_later_shard_follows_its_stride(output_count, expected_page, tmp_path):
    assert ReadFirstPixel(tmp_path, range(8, 100, 3)).get_current_page(output_count) == expected_page
