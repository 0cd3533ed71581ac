"""Run a real JupyterLab on loopback, with all its files in one folder, and work a notebook in it."""

import contextlib
import json
import os
import secrets
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import nbformat

SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "docmanager-extension/plugin": {"autosave": False},
}
FOLDERS = {
    "JUPYTER_CONFIG_DIR": "config",
    "JUPYTER_DATA_DIR": "data",
    "JUPYTER_RUNTIME_DIR": "runtime",
    "JUPYTERLAB_SETTINGS_DIR": "settings",
    "JUPYTERLAB_WORKSPACES_DIR": "workspaces",
    "IPYTHONDIR": "ipython",
}
PANEL = "jupyterapp.shell.currentWidget"


@dataclass(frozen=True)
class Lab:
    url: str
    token: str
    root: Path
    """The folder that notebooks lie and run in."""


@contextlib.contextmanager
def jupyterlab(home, *, settings=None, disabled=()):
    """Start a server in the empty folder `home`. `disabled` names extensions that it is to lack."""
    root = home / "notebooks"
    root.mkdir(parents=True)
    for plugin, values in {**SETTINGS, **(settings or {})}.items():
        _write_json(home / "settings" / "@jupyterlab" / f"{plugin}.jupyterlab-settings", values)
    _write_json(home / "config/labconfig/page_config.json", {"disabledExtensions": dict.fromkeys(disabled, True)})
    token = secrets.token_hex(16)
    env = {
        **os.environ,
        **{name: str(home / folder) for name, folder in FOLDERS.items()},
        "JUPYTER_TOKEN": token,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": os.pathsep.join(filter(None, [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")])),
    }
    command = [
        *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"),
        f"--ServerApp.root_dir={root}",
        "--LabApp.expose_app_in_browser=True",
        # These two would have the server itself go online.
        "--LabApp.extension_manager=readonly",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    with (home / "server.log").open("w") as log:
        server = subprocess.Popen(command, env=env, stdout=log, stderr=log)
    try:
        yield Lab(_address(server, home), token, root)
    finally:
        server.terminate()
        try:
            server.wait(30)
        except subprocess.TimeoutExpired:
            server.kill()


def _write_json(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(values))


def _address(server, home):
    deadline = time.monotonic() + 180
    while server.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError, ValueError):
            return json.loads((home / "runtime" / f"jpserver-{server.pid}.json").read_text())["url"].rstrip("/")
        time.sleep(0.1)
    raise RuntimeError(f"JupyterLab did not start:\n{(home / 'server.log').read_text()}")


class Notebook:
    """A notebook open in `page`, with a kernel of its own. `cells` is a list of sources, or the path of an .ipynb."""

    def __init__(self, page, lab, cells):
        self.page = page
        if isinstance(cells, Path):
            notebook = nbformat.read(cells, as_version=4)
        else:
            notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source) for source in cells])
        notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
        name = f"notebook-{secrets.token_hex(2)}"
        nbformat.write(notebook, lab.root / f"{name}.ipynb")
        page.goto(f"{lab.url}/lab/workspaces/{name}/tree/{name}.ipynb?token={lab.token}")
        self._wait_for_kernel()
        page.evaluate("jupyterapp.shell.collapseLeft()")

    def _wait_for_kernel(self):
        connected = f"window.{PANEL}?.sessionContext?.session?.kernel?.connectionStatus === 'connected'"
        self.page.wait_for_function(f"window.jupyterapp && {connected}", polling=100, timeout=180_000)
        self.page.evaluate(f"{PANEL}.sessionContext.session.kernel.info.then(() => {{}})")

    def command(self, name, **args):
        self.page.evaluate("([name, args]) => jupyterapp.commands.execute(name, args).then(() => {})", [name, args])

    def outputs(self):
        return self.page.evaluate(f"{PANEL}.model.toJSON().cells.flatMap(cell => cell.outputs ?? [])")

    def run_all(self):
        """Run every cell, and fail if one does. A widget may not be drawn yet when this returns."""
        self.command("notebook:run-all-cells")
        failures = ["\n".join(output["traceback"]) for output in self.outputs() if output["output_type"] == "error"]
        assert not failures, failures[0]

    def run(self, code):
        """Run code in the kernel, outside any cell, and return what it printed."""
        self.start(code)
        return self.finish()

    def start(self, code):
        """Like `run`, but return at once, with the kernel busy until `finish` returns."""
        script = f"""code => {{
            const request = {PANEL}.sessionContext.session.kernel.requestExecute({{ code, store_history: false }});
            let printed = "";
            request.onIOPub = (message) => {{ if (message.content.name === "stdout") printed += message.content.text }};
            window.running = request.done.then((reply) => ({{ ...reply.content, printed }}));
        }}"""
        self.page.evaluate(script, code)

    def finish(self):
        reply = self.page.evaluate("window.running")
        assert reply["status"] == "ok", "\n".join(reply.get("traceback", [reply["status"]]))
        return reply["printed"].strip()

    def set_theme(self, dark):
        self.command("apputils:change-theme", theme="JupyterLab Dark" if dark else "JupyterLab Light")
        self.page.wait_for_selector(f"body[data-jp-theme-light={'false' if dark else 'true'}]", state="attached")
        self.page.wait_for_selector("#jupyterlab-splash", state="detached")

    def reload(self):
        """Save, reload the page, and wait for the same kernel."""
        self.page.evaluate(f"{PANEL}.context.save()")
        self.page.reload()
        self._wait_for_kernel()

    def shut_down(self):
        self.page.evaluate(f"{PANEL}.sessionContext.shutdown()")
