"""Stand-ins on loopback for the Hugging Face hub, Neuronpedia and an OpenAI-compatible endpoint."""

import hashlib
import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def respond(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.headers["Method"] = self.command
        status, data, headers = self.server.answer(unquote(urlsplit(self.path).path), self.headers, body)
        if not isinstance(data, bytes):
            data, headers = json.dumps(data).encode(), {"Content-Type": "application/json", **headers}
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.server.sent += len(data)
            self.wfile.write(data)

    do_GET = do_HEAD = do_POST = respond

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.sent, self.requests = f"http://127.0.0.1:{self.server_port}", 0, []
        self.troubles = []  # Each is a status with which to refuse one request, or "hang".
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A client that timed out has hung up."""

    def answer(self, path, headers, body):
        self.requests.append((path, headers, body))
        if not self.troubles:
            return self.route(path, headers, body)
        if (trouble := self.troubles.pop(0)) == "hang":
            time.sleep(3)
        error = {"error": {"message": f"no, {headers.get('Authorization')}"}}
        return 500 if trouble == "hang" else trouble, error, {"Retry-After": "0", "retry-after-ms": "1"}


class Hub(Server):
    """Serves the folders models/OWNER/NAME and datasets/OWNER/NAME."""

    def __init__(self, root):
        super().__init__()
        self.root, self.gated = root, set()

    def route(self, path, headers, body):
        api = re.fullmatch(r"/api/(models|datasets)/([^/]+/[^/]+)(/tree)?.*", path)
        match = api or re.fullmatch(r"/(?:(datasets)/)?([^/]+/[^/]+)/resolve/[^/]+/(.*)", path)
        if not match or not (folder := self.root / (match[1] or "models") / match[2]).is_dir():
            return 404, {}, {"X-Error-Code": "RepoNotFound"}
        commit = hashlib.sha1(match[2].encode()).hexdigest()
        sizes = {str(file.relative_to(folder)): file.stat().st_size for file in folder.rglob("*") if file.is_file()}
        tags = {name: hashlib.sha1(f"{folder}/{name}".encode()).hexdigest() for name in sizes}
        if api and api[3]:
            return 200, [{"type": "file", "path": name, "size": sizes[name], "oid": tags[name]} for name in sizes], {}
        if api:
            siblings = [{"rfilename": name, "size": size} for name, size in sizes.items()]
            return 200, {"id": match[2], "sha": commit, "siblings": siblings}, {}
        if match[2] in self.gated:
            return 401, {}, {"X-Error-Code": "GatedRepo"}
        if match[3] not in sizes:
            return 404, {}, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}
        data, about = (folder / match[3]).read_bytes(), {"X-Repo-Commit": commit, "ETag": tags[match[3]]}
        if wanted := re.fullmatch(r"bytes=(\d+)-(\d+)", headers.get("Range", "")):
            return 206, data[int(wanted[1]) : int(wanted[2]) + 1], about
        return 200, data, about


class Neuronpedia(Server):
    """Features are "fitting", but for all of layer 2 and the odd ones of layer 1. Every seventh is unknown."""

    def route(self, path, headers, body):
        layer, index = map(int, re.fullmatch(r"/api/feature/[\w.-]+/(\d+)-\w+scope-res-\d+k/(\d+)", path).groups())
        if index % 7 == 6:
            return 404, {"error": "Feature not found"}, {}
        example = {"tokens": ["\u2581the", "\u2581two", "\u2581cats"], "values": [0, 9.5, 0], "maxValue": 9.5}
        description = "odd" if layer == 2 or (layer == 1 and index % 2) else "fitting"
        return (
            200,
            {"index": str(index), "explanations": [{"description": description}], "activations": [example] * 2},
            {},
        )


class Llm(Server):
    """`models` gives the shutdown date of each model that it has. If it is None, every model is there for good."""

    models = None

    def describe(self, model):
        if self.models is not None and model not in self.models:
            return 404, {"error": {"message": f"The model '{model}' does not exist", "code": "model_not_found"}}, {}
        return 200, {"id": model, "object": "model", "shutdown_date": (self.models or {}).get(model)}, {}

    def reply(self, prompt):
        return "**Yes.** It does." if "description: fitting" in prompt else "NO, it does not."

    def route(self, path, headers, body):
        if path.startswith("/models/"):
            return self.describe(path.removeprefix("/models/"))
        assert path == "/chat/completions"
        message = {"role": "assistant", "content": self.reply(json.loads(body)["messages"][0]["content"])}
        return 200, {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}, {}
