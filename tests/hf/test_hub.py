"""Against a stand-in for the hub on 127.0.0.1."""

import hashlib
import http.server
import json
import subprocess
import sys
import threading
import urllib.parse

from tests.language import FIXTURES

FILES = {path.name: path.read_bytes() for path in (FIXTURES / "llama-3").glob("[cm]*")} | {"pytorch_model.bin": b"x"}
INSIDE = {"runs/last/adapter_config.json": b"{}", "runs/last/optimizer.pt": b"x", "runs/first/config.json": b"{}"}
COMMIT, TAGGED = "a" * 40, "b" * 40
FIND = """
import sys
from jaxpriv import InputError
from jaxpriv.language.hf.hub import find_folder
for name in sys.argv[1:]:
    try:
        print(*sorted(path.name for path in find_folder(name).iterdir()))
    except InputError as error:
        print(error)
"""


class Hub(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.append(self.path)
        commit, files = (TAGGED, FILES | INSIDE) if "/v1" in self.path or TAGGED in self.path else (COMMIT, FILES)
        status, headers = 200, {"X-Repo-Commit": commit}
        if "/absent" in self.path:
            status, headers, body = 404, {"X-Error-Code": "RepoNotFound"}, b"{}"
        elif "/v9" in self.path:
            status, headers, body = 404, {"X-Error-Code": "RevisionNotFound"}, b"{}"
        elif "/tree/" in self.path:
            body = json.dumps(
                [{"type": "file", "path": n, "size": len(c), "oid": "0"} for n, c in files.items()]
            ).encode()
        elif "/api/" in self.path:
            body = json.dumps({"id": "x/y", "sha": commit, "siblings": [{"rfilename": n} for n in files]}).encode()
        elif "/gated" in self.path:
            status, headers, body = 403, {"X-Error-Code": "GatedRepo"}, b"{}"
        else:
            body = files[urllib.parse.unquote(self.path).partition(f"{commit}/")[2]]
        self.send_response(status)
        for key, value in (headers | {"ETag": hashlib.sha256(body).hexdigest(), "Content-Length": len(body)}).items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def test_models_are_fetched_by_name_and_each_failure_is_explained(tmp_path, monkeypatch):
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.paths = []
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    for name in ("HF_HUB_OFFLINE", "HF_HUB_CACHE", "HF_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "runs").mkdir()

    def find(*names):
        result = subprocess.run([sys.executable, "-c", FIND, *names], capture_output=True, text=True, cwd=tmp_path)
        return result.stdout.splitlines()

    fetched, absent, gated, *paths = find("lab/open", "lab/absent", "lab/gated", "runs/typo", "./typo", "runs/b/typo")
    assert fetched.split() == sorted(set(FILES) - {"pytorch_model.bin"})
    assert "the hub has no such model" in absent
    assert "is gated" in gated
    assert [each.partition(": ")[2] for each in paths] == ["there is no such folder. Check the path."] * 3
    assert not any("typo" in path for path in server.paths)
    inside, not_on_main, no_revision = find("lab/open/runs/last@v1", "lab/open/runs/last", "lab/open@v9")
    assert inside == "adapter_config.json"
    assert [path.name for path in tmp_path.glob(f"hub/*/snapshots/{TAGGED}/**/*.*")] == [inside]
    assert "no model or adapter in a folder 'runs/last'" in not_on_main
    assert "no revision 'v9'" in no_revision

    server.shutdown()
    server.server_close()
    cached, unreachable = find("lab/open", "lab/other")
    assert cached == fetched
    assert "Check the network" in unreachable
