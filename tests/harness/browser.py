"""Compiles WGSL in headless Chromium, which holds it to the specification where wgpu lets much pass.

One browser serves the whole process. Its page, on a loopback server, asks for each source and posts what it found.
"""

import atexit
import functools
import http.server
import math
import queue
import re
import shutil
import subprocess
import tempfile
import threading
from pathlib import Path

FLAGS = [
    "--headless",
    # The sandbox cannot start as root, and the only page is ours.
    "--no-sandbox",
    "--enable-unsafe-webgpu",
    "--disable-gpu-watchdog",
    "--no-first-run",
    # It has no business on the network.
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
PATIENCE_SECONDS = 240


def chromium():
    return shutil.which("chromium")


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path != "/source":
            return self._reply(Path(__file__).with_suffix(".html").read_text(), "text/html")
        try:
            self._reply(self.server.sources.get(timeout=30))
        except queue.Empty:
            # The page asks again, before the browser would give up on the request.
            self._reply("")

    def do_POST(self):
        self.server.verdicts.put(self.rfile.read(int(self.headers["Content-Length"])).decode())
        self._reply("")

    def _reply(self, text, kind="text/plain"):
        self.send_response(200)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *arguments):
        pass


@functools.cache
def _server():
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    server.sources, server.verdicts = queue.Queue(), queue.Queue()
    threading.Thread(target=server.serve_forever, daemon=True).start()
    profile = tempfile.mkdtemp()
    command = [chromium(), *FLAGS, f"--user-data-dir={profile}", f"http://127.0.0.1:{server.server_port}/"]
    browser = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    @atexit.register
    def stop():
        browser.kill()
        browser.wait()
        shutil.rmtree(profile, ignore_errors=True)

    return server


def complaints(source):
    """Why Chromium refuses this source. Empty if it accepts it."""
    server = _server()
    server.sources.put(source)
    try:
        return server.verdicts.get(timeout=PATIENCE_SECONDS)
    except queue.Empty:
        # A late answer must not be taken for the next source's.
        _server.cache_clear()
        return f"Chromium did not answer in {PATIENCE_SECONDS} s"


def workgroup_bytes(source):
    """As WebGPU counts them. Chromium would do that only for a pipeline, which takes ten times as long to make."""
    total = 0
    for kind in re.findall(r"var<workgroup> \w+: (.*);", source):
        lengths = re.findall(r"(?:vec|, )(\d+)", kind)
        total += math.ceil(4 * math.prod(map(int, lengths)) / 16) * 16
    return total


def check(source):
    assert workgroup_bytes(source) <= 16384, f"the kernel has {workgroup_bytes(source)} bytes of workgroup memory"
    found = complaints(source)
    assert not found, found
