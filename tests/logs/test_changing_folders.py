"""Folders whose files differ: side files, columns that come and go, Spark's sinks, and listings by URL."""

import functools
import http.server
import json
import threading
from pathlib import Path
from urllib.parse import quote

import fsspec
import pandas as pd
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from onlinectr.logs.sources.logs import logs_at
from tests.logs.test_folders import put

QUICK = "--learner", "ftrl", "--bits", 10, "--json"


def rows(first=0, **more):
    numbers = range(first, first + 200)
    columns = {"click": [int(n % 4 == 0) for n in numbers], "site": [f"s{n % 7}" for n in numbers]}
    return pd.DataFrame(columns | {"ad": [f"a{n}" for n in numbers]} | more)


@pytest.mark.parametrize(
    "name, text",
    [
        ("manifest", '{"entries":[{"url":"part-0.csv"}]}\n'),
        ("manifest.json", '{\n"entries": []\n}\n'),
        ("README.md", "Our logs\n\nclick,site,ad\n1,s1,a1\n" + "More on them.\n" * 500),
        ("part-0.csv.sha256", "9f86d081  part-0.csv\n"),
        ("sites.csv", "site,owner\ns1,Ann\n"),
    ],
)
def test_a_side_file_is_passed_over_and_named(cli, name, text):
    put("logs/part-0.csv", rows().to_csv(index=False))
    put("logs/latest.jsonl", rows(200).to_json(orient="records", lines=True))
    put(f"logs/{name}", text)
    result = cli("fit", "logs", *QUICK, "--model", "m")
    assert result.json["rows"]["read"] == 400
    assert result.err.count(f"logs/{name} is passed over") == 1
    assert len(cli("predict", "--model", "m", "logs").out.splitlines()) == 401
    followed = cli("fit", "--follow", "logs", "--idle-exit", 0, *QUICK)
    assert '"read":400,' in followed.out and followed.err.count(f"logs/{name} is passed over") == 1


def test_a_damaged_log_is_no_side_file(cli):
    put("logs/part-0.csv", rows().to_csv(index=False))
    Path("logs/latest.parquet").write_bytes(rows().to_parquet()[:300])
    assert cli("fit", "logs", *QUICK).status == 1


@pytest.mark.parametrize("lacking", [0, 1])
def test_a_column_is_missing_in_the_files_that_lack_it(cli, lacking):
    Path("lacking").mkdir(), Path("empty").mkdir()
    for number in (0, 1):
        frame = pd.concat([rows(200 * number, mobile=["yes", "no"] * 100)] * 6)
        frame.drop(columns=["mobile"] * (number == lacking)).to_parquet(f"lacking/{number}.parquet", index=False)
        (frame.assign(mobile="") if number == lacking else frame).to_parquet(f"empty/{number}.parquet", index=False)
    result = cli("fit", "lacking", "--categorical", "mobile", *QUICK, "--model", "m")
    assert result.metrics == cli("fit", "empty", "--categorical", "mobile", *QUICK).metrics
    assert f"lacking/{lacking}.parquet has no column 'mobile', which counts as missing" in result.err
    followed = cli("fit", "--follow", "lacking", "--categorical", "mobile", "--idle-exit", 0, *QUICK)
    assert '"trained":2400,' in followed.out
    assert "which the model needs" in cli("predict", "--model", "m", f"lacking/{lacking}.parquet").err
    assert "has no column 'mobil' for --ignore" in cli("fit", "lacking", "--ignore", "mobil").err


@pytest.mark.parametrize("path", ["lake", "lake/sink/dt=1", "file://{}/lake/sink"])
def test_only_the_files_that_spark_has_committed_are_read(cli, path):
    for name in "abcd":
        put(f"lake/sink/dt=1/{name}.csv")
    for batch, names in ("8", "b"), ("9.compact", "a"), ("10", "d"):
        entries = (json.dumps({"path": f"s3://moved/dt=1/{name}.csv", "action": "add"}) for name in names)
        put(f"lake/sink/_spark_metadata/{batch}", "\n".join(["v1", *entries]))
    assert [Path(log.name).name for log in logs_at([path.format(Path.cwd())])] == ["a.csv", "d.csv"]


class Index(http.server.SimpleHTTPRequestHandler):
    """Escapes names as nginx does, has Apache's links for sorting, and serves ranges."""

    def do_GET(self):
        path, status = Path(self.translate_path(self.path)), 200
        if path.is_dir():
            links = ["?C=N;O=D", "../", *(quote(one.name) + "/" * one.is_dir() for one in path.iterdir())]
            body = "".join(f'<a href="{link}">link</a>' for link in links).encode()
        elif wanted := self.headers.get("Range"):
            first, last = map(int, wanted.removeprefix("bytes=").split("-"))
            body, status = path.read_bytes()[first : last + 1], 206
        else:
            body = path.read_bytes()
        self.send_response(status)
        self.send_header("Content-Type", "text/html" if path.is_dir() else "application/octet-stream")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def index(tmp_path):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Index, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_an_http_folder_is_read_as_a_local_one_is_and_learned_once(cli, index):
    for day in (1, 2):
        (folder := Path(f"logs/dt=2024-03-0{day}/city=S%C3%A3o {day}")).mkdir(parents=True)
        rows(200 * day).to_parquet(folder / "part.parquet")
    expected = cli("fit", "logs", *QUICK, "--model", "local").metrics
    assert cli("fit", f"{index}/logs/", *QUICK, "--model", "m").metrics == expected
    assert cli("predict", "--model", "m", "logs").out == cli("predict", "--model", "local", "logs").out
    assert cli("fit", f"{index}/logs/", "--model", "m", "--resume", "--json").json["rows"]["read"] == 0
    assert len(logs_at([f"{index}/logs/dt=*/city=*/*.parquet"])) == 2


class Caching(MemoryFileSystem):
    """Keeps its listings, as s3fs does."""

    protocol = "caching"

    @classmethod
    def _strip_protocol(cls, path):
        return "/" + path.removeprefix("caching://").strip("/")

    def find(self, path, **options):
        return self.__dict__.setdefault("kept", {}).setdefault(path, super().find(path, **options))

    def invalidate_cache(self, path=None):
        self.kept = {}


def test_a_url_is_listed_anew_for_each_run():
    fsspec.register_implementation("caching", Caching, clobber=True)
    for count in (1, 2):
        MemoryFileSystem().pipe(f"/listed/{count}.csv", b"click,a\n")
        assert len(logs_at(["caching://listed"])) == count
