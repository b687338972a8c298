"""Makes docs/console.png from `fimbria demo --serve`. In conformance/:

../.venv/bin/python -m console.screenshot
"""

import signal
import subprocess
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

from support.browser import launch, new_page
from support.needs import fimbria_binary

PICTURE = Path(__file__).parents[2] / "docs" / "console.png"


def shoot(link: str) -> bytes:
    with launch() as chromium, new_page(chromium, reduced_motion="reduce") as page:
        page.goto(link)
        page.locator(".scale").wait_for()
        for key in "jf":
            page.keyboard.press(key)
        page.wait_for_timeout(1000)
        page.locator(".loading").wait_for(state="hidden")
        return page.screenshot()


def main() -> None:
    with TemporaryDirectory() as out:
        command = [str(fimbria_binary()), "demo", "--serve", "--out", out]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo:
            assert demo.stdout
            try:
                shot = shoot(next(line.strip() for line in demo.stdout if "http://" in line))
            finally:
                demo.send_signal(signal.SIGINT)
    picture = Image.open(BytesIO(shot)).convert("RGB")
    picture.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=2).save(PICTURE, optimize=True)
    print(f"{PICTURE}: {PICTURE.stat().st_size // 1000} kB")


if __name__ == "__main__":
    main()
