"""Prints real barcodes on scanned pages, for the demo and the tests."""

from pathlib import Path

import numpy as np
import zxingcpp
from PIL import Image

_LABEL_POSITION_PX = (40, 10)
_MAX_LABEL_HEIGHT_PX = 90


def render_barcode(text: str, format_name: str = "Code128", module_px: int = 3) -> np.ndarray:
    """Return a grayscale image, with its quiet zone, of `text` in the `zxingcpp.BarcodeFormat` named `format_name`."""
    barcode = zxingcpp.create_barcode(text, getattr(zxingcpp.BarcodeFormat, format_name))
    return np.array(barcode.to_image(scale=module_px))


def add_barcode_label(path: Path, text: str) -> None:
    """Put a Code 128 label in the top margin of the one-page scan at `path`."""
    with Image.open(path) as scan:
        page, dpi = scan.copy(), scan.info["dpi"]
    page.paste(Image.fromarray(render_barcode(text)[:_MAX_LABEL_HEIGHT_PX]), _LABEL_POSITION_PX)
    page.save(path, dpi=dpi)
