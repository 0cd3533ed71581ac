"""Drive the Firefox on PATH, offline, through its own Marionette protocol. Playwright needs a patched build."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import time

import pytest

NAMES = ("firefox-esr", "firefox")


@contextlib.contextmanager
def firefox(home):
    """A browser that keeps all its files in the empty folder `home`."""
    program = next(filter(None, map(shutil.which, NAMES)), None)
    if program is None:
        pytest.skip(f"needs one of {', '.join(NAMES)} on PATH: `apt-get install firefox-esr`")
    (home / "user.js").write_text('user_pref("marionette.port", 0);\nuser_pref("ui.prefersReducedMotion", 1);\n')
    command = [program, "--headless", "--marionette", "--offline", "--no-remote", "--profile", home]
    with (home / "log").open("w") as log:
        process = subprocess.Popen(command, env={**os.environ, "HOME": str(home)}, stdout=log, stderr=log)
    try:
        with socket.create_connection(("127.0.0.1", _port(process, home)), 120) as link, link.makefile("rwb") as stream:
            yield Marionette(stream)
    finally:
        process.kill()
        process.wait()


def _port(process, home):
    deadline = time.monotonic() + 180
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError, ValueError):
            return int((home / "MarionetteActivePort").read_text())
        time.sleep(0.1)
    raise RuntimeError(f"Firefox did not start:\n{(home / 'log').read_text()}")


class Marionette:
    def __init__(self, stream):
        self._stream = stream
        self._receive()
        self.send("NewSession", timeouts={"implicit": 60_000})
        self.send("SetWindowRect", width=1280, height=900)

    def send(self, command, **arguments):
        """Run a WebDriver command. A message is its length, a colon and its JSON."""
        message = json.dumps([0, 0, f"WebDriver:{command}", arguments]).encode()
        self._stream.write(b"%d:%b" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._receive()
        assert error is None, error
        return result and result.get("value")

    def _receive(self):
        length = b"".join(iter(lambda: self._stream.read(1) or b":", b":"))
        return json.loads(self._stream.read(int(length)))

    def evaluate(self, selector, expression):
        """Wait for an element, and give the value of a JavaScript expression in which it is `element`."""
        element = self.send("FindElement", using="css selector", value=selector)
        return self.send("ExecuteScript", script=f"const [element] = arguments; return {expression}", args=[element])

    def move_mouse(self, x, y):
        move = {"type": "pointerMove", "x": round(x), "y": round(y)}
        self.send("PerformActions", actions=[{"type": "pointer", "id": "mouse", "actions": [move]}])
