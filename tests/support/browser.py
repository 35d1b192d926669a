"""Headless Chromium, driven through its own ChromeDriver."""

import os
import shutil
from contextlib import contextmanager

from selenium import webdriver

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
DRIVER = shutil.which("chromedriver")
_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server"
)


@contextmanager
def chromium(width=1280, height=1000):
    options = webdriver.ChromeOptions()
    options.binary_location = CHROMIUM
    # Names under .test lead to this machine, as a hostile site's would, and no other name resolves.
    names = "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    for flag in [*_FLAGS.split(), names, f"--window-size={width},{height}", *as_root]:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    # Given both programs, Selenium downloads nothing.
    with webdriver.Chrome(options, webdriver.ChromeService(DRIVER)) as driver:
        yield driver
