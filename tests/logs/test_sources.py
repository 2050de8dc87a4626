"""A run reads the whole of its input, or fails. The servers are this file's own, on loopback."""

import bz2
import contextlib
import gzip
import http.server
import io
import lzma
import os
import re
import struct
import tarfile
import threading
import traceback
from pathlib import Path

import pyarrow.csv
import pyarrow.parquet
import pytest
from xopen import xopen

import onlinectr
from onlinectr.errors import DataError
from onlinectr.logs.sources.logs import Log, logs_at

TEXT = b"click,a\n" + b"".join(b"%d,x%d\n" % (n % 2, n % 7) for n in range(200))


def zstd_compress(text):
    with xopen(packed := io.BytesIO(), "wb", threads=0, format="zst") as file:
        file.write(text)
    return packed.getvalue()


def text_of(content):
    text, buffer = b"", memoryview(bytearray(1000))
    with Log("log", lambda: io.BytesIO(content)).open() as stream:
        while size := stream.readinto(buffer):
            text += buffer[:size]
    return text


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
@pytest.mark.parametrize("padding", [4, 200_000])
def test_streams_may_be_padded(compress, padding):
    assert text_of((compress(TEXT) + bytes(padding) + compress(b"")) * 2) == TEXT * 2


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress, zstd_compress])
def test_a_later_stream_that_is_damaged_or_cut_is_never_taken_for_the_end(compress):
    packed = compress(TEXT)
    for at in range(len(packed)):
        with pytest.raises(DataError):
            text_of(packed + (packed[:at] or b"more rows\n"))
        if compress is not zstd_compress or at < 4:  # these frames have no checksum
            with contextlib.suppress(DataError):
                assert text_of(packed + packed[:at] + bytes([packed[at] ^ 0x55]) + packed[at + 1 :]) == TEXT * 2


def test_zstd_may_start_with_a_skippable_frame_as_from_pzstd():
    packed = zstd_compress(TEXT)
    assert text_of((struct.pack("<III", 0x184D2A50, 4, len(packed)) + packed) * 2) == TEXT * 2


@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_a_tar_archive_is_refused_by_name(cli, sample, format):
    with tarfile.open("a.tar.gz", "w:gz", format=format) as archive:
        archive.add(sample, "a.csv")
    result = cli("fit", "a.tar.gz")
    assert result.status == 1 and "a.tar.gz is a tar archive" in result.err


@pytest.mark.parametrize("after", [b"", TEXT[:1200], TEXT[::-1] * 2], ids=["emptied", "cut", "written again"])
def test_a_file_that_is_truncated_while_it_is_read_is_an_error(tmp_path, after):
    (path := tmp_path / "a.csv").write_bytes(TEXT * 2)
    (log,), buffer = logs_at([path]), memoryview(bytearray(100))
    with log.open() as stream:
        stream.readinto(buffer), stream.readinto(buffer)
        path.write_bytes(after)
        with pytest.raises(DataError, match="truncated or overwritten"):
            while stream.readinto(buffer):
                pass


class Handler(http.server.BaseHTTPRequestHandler):
    """Serves the current folder. The query says how."""

    def do_GET(self):
        name, _, query = self.path[1:].partition("?")
        if not os.path.exists(name):
            return self.send_error(403 if name == "private" else 404)
        content = Path(name).read_bytes()
        wanted = "ranges" in query and re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if wanted:
            content = content[: 100_000 if "short" in query else None][int(wanted[1]) : int(wanted[2]) + 1]
        self.send_response(206 if wanted else 200)
        if "unsized" not in query:
            self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            self.wfile.write(b"" if self.command == "HEAD" else content[: 100_000 if "short" in query else None])
        return None

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://me:hidden@127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("how", ["ranges", "plain", "unsized"])
def test_any_http_server_gives_what_the_file_does(cli, sample, server, how):
    header, body = sample.read_bytes().split(b"\n", 1)
    Path("a.csv").write_bytes(header + b"\n" + body * 9 + b"bad\n")  # more than fsspec asks for at once
    pyarrow.parquet.write_table(pyarrow.csv.read_csv(sample), "b.parquet")
    names, options = ("a.csv", "b.parquet"), ("--bits", 16, "--json", "--rejects", "r.csv")
    expected = cli("fit", *names, *options).metrics
    result = cli("fit", *(f"{server}/{name}?{how}&key=hidden" for name in names), *options, "--model", "m")
    assert result.metrics == expected and "/a.csv, line 45002" in result.err
    assert b"hidden" not in b"".join([result.err.encode(), Path("r.csv").read_bytes(), Path("m").read_bytes()])


@pytest.mark.parametrize(
    ("path", "reason"),
    [("none?", "HTTP 404 Not Found"), ("private?", "HTTP 403"), ("a?short", "payload"), ("a?short&ranges", "ended")],
)
def test_a_failed_request_gives_its_reason_and_no_secret(cli, sample, server, path, reason):
    Path("a").write_bytes(sample.read_bytes())
    url = f"{server}/{path}&key=hidden"
    result = cli("fit", url, "--bits", 16)
    assert result.status == 1 and reason in result.err and "hidden" not in result.err
    with pytest.raises(DataError) as raised:
        onlinectr.fit(url, bits=16)
    assert "hidden" not in "".join(traceback.format_exception(raised.value))


def test_no_usage_error_shows_a_secret(cli, server):
    for words in ("--bits",), ("--follow", "--idle-exit", 0), ("--config",):
        result = cli("fit", *words, f"{server}/a?key=hidden")
        assert result.status and "hidden" not in result.err


def test_a_parquet_file_whose_own_count_of_rows_is_zero(cli):
    pyarrow.parquet.write_table(pyarrow.csv.read_csv(io.BytesIO(TEXT)).slice(0, 6), "a.parquet")
    content = Path("a.parquet").read_bytes()
    count = b"\x16\x0c\x19\x1c"  # in Thrift: the count 6, and then a list of one row group
    assert content.count(count) == 1
    Path("a.parquet").write_bytes(content.replace(count, b"\x16\x00\x19\x1c"))
    assert cli("fit", "a.parquet", "--bits", 10, "--json").json["rows"]["read"] == 6
