"""The tests of the WebAssembly build. They run only under `make web-test`, which sets WARPLOOM_SITE."""

import contextlib
import os
from pathlib import Path

import pytest

from harness.browser import chromium
from harness.devtools import Tab, serving

collect_ignore_glob = [] if "WARPLOOM_SITE" in os.environ else ["test_*.py"]

HELPERS = """
const warploom = await import("/site/warploom/warploom.js");
const read = async (x) => Array.from(await x.read(), Number);
const failure = async (call) => {
  try { await call(); } catch (error) { return `${error.code}: ${error.message}`; }
};
Object.assign(globalThis, { warploom, read, failure });
"""


@pytest.fixture(scope="session")
def site():
    return Path(os.environ["WARPLOOM_SITE"]).resolve()


@pytest.fixture(scope="session")
def served(tmp_path_factory, site):
    """The folder that the tab sees. Tests may add files to it."""
    folder = tmp_path_factory.mktemp("served")
    (folder / "site").symlink_to(site)
    (folder / "blank.html").write_text("<!doctype html>")
    return folder


@pytest.fixture(scope="session")
def address(served):
    with serving(served) as address:
        yield address


@pytest.fixture(scope="session")
def tab():
    assert chromium(), "these tests need chromium on the PATH; tools/setup can install it only on Debian"
    with contextlib.closing(
        Tab("--hide-scrollbars", "--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream")
    ) as tab:
        yield tab


@pytest.fixture(scope="session")
def start(tab, address):
    """Opens an empty page in which `wl` is the library, and gives the function that runs scripts there."""

    def start(device=None, prelude=""):
        tab.open(address + "blank.html", prelude)
        options = f"{{device: '{device}'}}" if device else ""
        tab.run(f"{HELPERS} globalThis.wl = await warploom.init({options})")
        return tab.run

    return start
