import os
import shutil

import pytest
from selenium import webdriver


@pytest.fixture
def browser():
    programs = [shutil.which(name) for name in ("chromium", "chromedriver")]
    if not all(programs) and os.geteuid() != 0:
        pytest.skip("This needs Chromium, which only root can install.")
    options = webdriver.ChromeOptions()
    options.binary_location = programs[0]
    flags = ["headless", "disable-gpu", "disable-background-networking", "disable-component-update"]
    flags += ["host-resolver-rules=MAP * ~NOTFOUND", "remote-debugging-pipe"]
    for flag in [*flags, *(["no-sandbox"] if os.geteuid() == 0 else [])]:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(programs[1])) as driver:
        driver.set_network_conditions(offline=True, latency=0, throughput=0)
        yield driver
