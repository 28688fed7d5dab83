"""Headless Chromium, driven over a pipe: for the tests of reports, and for the picture of one."""

import base64
import json
import os
import select
import shutil
import subprocess
import tempfile
from contextlib import contextmanager

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
_FLAGS = ["--headless", "--disable-gpu", "--no-first-run", "--hide-scrollbars", "--remote-debugging-pipe"]
_FLAGS += [
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
_SECONDS = 120


class Tab:
    def __init__(self, process):
        self._process, self._unread, self._count, self._session, self.events = process, b"", 0, {}, []
        target = self.send("Target.createTarget", url="about:blank")
        self._session = self.send("Target.attachToTarget", flatten=True, **target)
        self.send("Page.enable")
        self.send("Network.enable")

    def send(self, method, **parameters):
        self._count += 1
        message = {"id": self._count, "method": method, "params": parameters, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        self._process.stdin.flush()
        while (reply := self._receive()).get("id") != self._count:
            pass
        if "error" in reply:
            raise RuntimeError(reply["error"])
        return reply["result"]

    def open(self, path, width, height=800):
        """Load a file, and return the address of everything that it asked for."""
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.send("Emulation.setDeviceMetricsOverride", **metrics)
        self.events.clear()
        loader = self.send("Page.navigate", url=path.resolve().as_uri())["loaderId"]
        while not self._seen("Page.loadEventFired"):
            self._receive()
        requests = self._seen("Network.requestWillBeSent")
        return [own["request"]["url"] for own in requests if own["loaderId"] in (loader, "")]

    def evaluate(self, expression):
        return self.send("Runtime.evaluate", expression=expression, returnByValue=True)["result"]["value"]

    def screenshot(self):
        return base64.b64decode(self.send("Page.captureScreenshot")["data"])

    def _seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def _receive(self):
        while b"\0" not in self._unread:
            ready = select.select([self._process.stdout], [], [], _SECONDS)[0]
            if not (chunk := ready and os.read(ready[0].fileno(), 2**16)):
                raise RuntimeError("Chromium stopped answering.")
            self._unread += chunk
        text, _, self._unread = self._unread.partition(b"\0")
        self.events.append(json.loads(text))
        return self.events[-1]


@contextmanager
def browser():
    if not CHROMIUM:
        raise RuntimeError("Install Chromium, and put it on PATH.")
    as_root = ["--no-sandbox"] * (os.geteuid() == 0)  # it refuses to start otherwise
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        # Chromium reads commands from descriptor 3, and answers on 4.
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", CHROMIUM]
        command += [*_FLAGS, *as_root, f"--user-data-dir={profile}"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            try:
                yield Tab(process)
            finally:
                process.terminate()
