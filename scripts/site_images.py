"""Takes the pictures of the site that the README and docs/site.md show.

    python scripts/site_images.py [REPORT...]

It needs requirements/browser.txt, Pillow, and Chromium on PATH or at DLCONFORM_BROWSER.
"""

import io
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

ROOT = Path(__file__).parent.parent
IMAGES = ROOT / "docs" / "images"
QUESTION = "can-i-pass.html?producer=numpy&consumer=jax&dtype=float32&layout=stepped"


def take(page, name, address, width, *parts):
    """Photograph the smallest part of the page that holds all of `parts`."""
    page.set_viewport_size({"width": width, "height": 3000})
    page.goto(address)
    # The legend is taller than the first matrix, and reaches down beside the second.
    page.evaluate("document.querySelectorAll('.matrices section ~ *').forEach(e => e.remove())")
    boxes = [page.locator(each).first.bounding_box() for each in parts]
    x, y = (min(box[axis] for box in boxes) - 10 for axis in "xy")
    right = max(box["x"] + box["width"] for box in boxes) + 10
    bottom = max(box["y"] + box["height"] for box in boxes) + 10
    clip = {"x": x, "y": y, "width": right - x, "height": bottom - y}
    image = Image.open(io.BytesIO(page.screenshot(clip=clip))).convert("RGB")
    image.quantize(256, Image.Quantize.MAXCOVERAGE).save(IMAGES / name, optimize=True)


def main(reports):
    chromium = shutil.which(os.environ.get("DLCONFORM_BROWSER", "chromium"))
    if chromium is None:
        sys.exit("There is no chromium on PATH, or at DLCONFORM_BROWSER.")
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        subprocess.run(
            [sys.executable, "-m", "dlconform", "site", *reports, "-o", folder], check=True
        )
        offline = "--host-resolver-rules=MAP * ~NOTFOUND"
        page = playwright.chromium.launch(executable_path=chromium, args=[offline]).new_page()
        site = Path(folder).as_uri()
        take(page, "matrix.png", f"{site}/index.html", 1366, ".matrices section", ".legend")
        take(page, "can-i-pass.png", f"{site}/{QUESTION}", 1100, "#picker", "#answer .code")


if __name__ == "__main__":
    main(sys.argv[1:] or [ROOT / "reports" / "published"])
