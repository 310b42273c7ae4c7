"""Drives a page in headless Chromium, through the DevTools protocol on a pair of pipes."""

import base64
import contextlib
import functools
import http.server
import itertools
import json
import os
import shutil
import subprocess
import tempfile
import threading

from harness.browser import FLAGS, chromium


class PageError(Exception):
    """A script threw."""


class _Files(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def serving(folder):
    """Yields the folder's address on loopback."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(_Files, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


class Tab:
    """A browser of its own, with one tab."""

    def __init__(self, *flags):
        self._profile = tempfile.mkdtemp()
        # Chromium reads commands from descriptor 3 and answers on 4.
        command = [chromium(), *FLAGS, *flags, "--remote-debugging-pipe", f"--user-data-dir={self._profile}"]
        self._browser = subprocess.Popen(
            ["sh", "-c", f'exec "$@" 3<&0 4>&1 <{os.devnull} >{os.devnull} 2>&1', "sh", *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._ids = itertools.count(1)
        self._received = b""
        self._session = {}
        self._events = set()
        target = self.send("Target.createTarget", url="about:blank")["targetId"]
        self._session = self.send("Target.attachToTarget", targetId=target, flatten=True)
        self.send("Page.enable")

    def close(self):
        self._browser.terminate()
        self._browser.communicate()
        shutil.rmtree(self._profile, ignore_errors=True)

    def _receive(self):
        while b"\0" not in self._received:
            more = self._browser.stdout.read1(1 << 20)
            assert more, "Chromium has ended"
            self._received += more
        text, _, self._received = self._received.partition(b"\0")
        message = json.loads(text)
        self._events.add(message.get("method"))
        assert message.get("method") != "Inspector.targetCrashed", "the tab has crashed"
        return message

    def send(self, method, **parameters):
        number = next(self._ids)
        message = {"id": number, "method": method, "params": parameters, **self._session}
        self._browser.stdin.write(json.dumps(message).encode() + b"\0")
        self._browser.stdin.flush()
        while (reply := self._receive()).get("id") != number:
            pass
        assert "error" not in reply, reply["error"]
        return reply["result"]

    def open(self, address, prelude=""):
        """`prelude` runs before the page's own scripts."""
        added = self.send("Page.addScriptToEvaluateOnNewDocument", source=prelude)
        self._events.clear()
        self.send("Page.navigate", url=address)
        while "Page.loadEventFired" not in self._events:
            self._receive()
        self.send("Page.removeScriptToEvaluateOnNewDocument", **added)

    def run(self, body):
        """Runs the body of an async function, and gives what it returns."""
        expression = f"(async () => {{ {body} }})()"
        reply = self.send(
            "Runtime.evaluate", expression=expression, awaitPromise=True, returnByValue=True, userGesture=True
        )
        if "exceptionDetails" in reply:
            raise PageError(reply["exceptionDetails"]["exception"].get("description", reply))
        return reply["result"].get("value")

    def screenshot(self):
        """The whole page, as a PNG file's bytes."""
        return base64.b64decode(self.send("Page.captureScreenshot", captureBeyondViewport=True)["data"])
