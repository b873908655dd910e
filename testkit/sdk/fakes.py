"""The `fakes` program, and a webhook for it to call."""

import json
import queue
import subprocess
import threading
import tomllib
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit

WORDS = "你好 🦀"
PATIENCE = 60


@dataclass
class Callback:
    query: dict[str, str]
    headers: dict[str, str]
    body: bytes


CALLBACKS: queue.Queue[Callback] = queue.Queue()


class Webhook(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        headers = {name.title(): value for name, value in self.headers.items()}
        CALLBACKS.put(Callback(dict(parse_qsl(urlsplit(self.path).query)), headers, body))
        # What Discord needs to hear. The others take any answer that is not encrypted.
        answer = b'{"type": 5}' if "X-Signature-Ed25519" in headers else b""
        self.send_response_only(200)
        self.send_header("content-length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)


def start_webhook() -> str:
    server = HTTPServer(("127.0.0.1", 0), Webhook)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}/"


class Fakes:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        assert process.stdin and process.stdout
        self.input, self.output = process.stdin, process.stdout
        tables: dict[str, str] = json.loads(self.output.readline())
        self.keys = {name: tomllib.loads(table) for name, table in tables.items()}

    def say(self, channel: str, words: str = WORDS) -> Any:
        print(channel, words, file=self.input, flush=True)
        return json.loads(self.output.readline())

    def callback(self, channel: str) -> Callback:
        self.say(channel)
        return CALLBACKS.get(timeout=PATIENCE)

    def expect(self, channel: str, buttons: list[str], files: list[str]) -> None:
        state = self.say(channel, "")
        assert state == {"shown": [["done", buttons]], "files": files, "violations": []}, state
