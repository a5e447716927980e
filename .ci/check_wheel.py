"""Check that a wheel holds every tracked file of the two packages, and no other top-level name.

Usage, from the root of the checkout: python .ci/check_wheel.py WHEEL
"""

import subprocess
import sys
from zipfile import ZipFile

_PACKAGE_DIRECTORIES = ("edge/inkwatch", "engines/inkwatch_engines")
_EXPECTED_TOP_LEVEL_NAMES = {"inkwatch", "inkwatch_engines"}


def main(wheel_path: str) -> None:
    with ZipFile(wheel_path) as wheel:
        wheel_files = {name for name in wheel.namelist() if ".dist-info/" not in name}
    top_level_names = {name.partition("/")[0] for name in wheel_files}
    if top_level_names != _EXPECTED_TOP_LEVEL_NAMES:
        sys.exit(f"{wheel_path} installs {sorted(top_level_names)}, expected {sorted(_EXPECTED_TOP_LEVEL_NAMES)}")

    # These include the models, CUDA kernels, Jinja templates, locales and Alembic scripts, which no import loads.
    tracked_paths = subprocess.check_output(["git", "ls-files", *_PACKAGE_DIRECTORIES], text=True).splitlines()
    if not tracked_paths:
        sys.exit(f"git tracks no file in {_PACKAGE_DIRECTORIES}: run this from the root of the checkout")
    if missing_files := {path.partition("/")[2] for path in tracked_paths} - wheel_files:
        sys.exit(f"{wheel_path} lacks {sorted(missing_files)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
