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


def take(page, address, width, first, last, name):
    """The part of the page from the top of `first` to the bottom of `last`."""
    page.set_viewport_size({"width": width, "height": 3000})
    page.goto(address)
    top, bottom = (page.locator(each).first.bounding_box() for each in (first, last))
    x, y = top["x"] - 12, top["y"] - 8
    clip = {"x": x, "y": y, "width": top["width"] + 24}
    clip["height"] = bottom["y"] + bottom["height"] + 8 - y
    image = Image.open(io.BytesIO(page.screenshot(clip=clip))).convert("RGB")
    image.quantize(128, Image.Quantize.MAXCOVERAGE).save(IMAGES / name, optimize=True)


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
        take(page, f"{site}/index.html", 2000, ".matrix", ".matrix", "matrix.png")
        take(page, f"{site}/{QUESTION}", 960, "#picker", "#answer ul", "can-i-pass.png")


if __name__ == "__main__":
    main(sys.argv[1:] or [ROOT / "reports" / "published"])
