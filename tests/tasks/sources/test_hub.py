import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import datasets
import pytest

from flowbench import FlowbenchError, hub_or_copy
from flowbench.runner.data_fingerprints import of_texts
from flowbench_tasks import CountBench, RefCoco
from flowbench_tasks.sources import hub
from hub_copies import hub_copy, noise


def counts(folder, *numbers, **splits):
    return hub_copy(
        folder, {"test": [{"question": "How many?", "number": n} for n in numbers], **splits}
    )


def test_a_copy_never_yields_the_rows_of_another_or_of_its_former_self(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    for folder, number in (("v1", 2), ("v2", 3), ("v2", 4)):
        copy = counts(tmp_path / folder / "countbench", number)
        assert [sample.references for sample in CountBench().samples(copy)] == [(str(number),)]
        with hub_or_copy("someone/counts", copy) as source:
            by_path = datasets.load_dataset(str(copy), split="test")
            own_cache = datasets.load_dataset(source, split="test", cache_dir="other")
        assert list(by_path["number"]) == list(own_cache["number"]) == [number]


def test_a_picture_is_read_only_when_it_is_used(tmp_path, monkeypatch):
    rows_read, read = [], hub._PictureReader.read
    monkeypatch.setattr(
        hub._PictureReader, "read", lambda *place: rows_read.append(place[-1]) or read(*place)
    )
    first, second, third, _ = (
        s.media[0] for s in CountBench().samples(counts(tmp_path, 2, 3, 4, 5))
    )
    assert rows_read == []
    assert first.key == third.key != second.key and 3 not in rows_read
    assert second.load().frames[0].tobytes() == noise(1).tobytes()


def test_the_hash_of_a_whole_split_for_its_metric_reads_no_picture(tmp_path, monkeypatch):
    monkeypatch.setattr(hub._PictureReader, "read", lambda *_: pytest.fail("A picture was read."))
    first, second = (
        of_texts(CountBench().samples(counts(tmp_path / str(n), 2, n)), with_media=False)
        for n in (3, 4)
    )
    assert first != second


def test_a_copy_without_its_card_reads_and_one_without_a_shard_is_refused(tmp_path):
    (counts(tmp_path, 2) / "README.md").unlink()
    assert len(list(CountBench().samples(tmp_path))) == 1
    [file] = tmp_path.glob("data/*")
    file = file.rename(file.with_name("test-00000-of-00002.parquet"))
    with pytest.raises(FlowbenchError, match=r"has 1 files .* where the split has 2"):
        list(CountBench().samples(tmp_path))
    file.rename(file.with_name("test.parquet")).write_bytes(b"PAR1")
    with pytest.raises(FlowbenchError, match=r"Cannot read .* as Parquet"):
        list(CountBench().samples(tmp_path))


def test_refcoco_defaults_to_a_split_that_papers_report(tmp_path):
    assert [RefCoco(variant=v).split for v in ("refcoco", "refcoco+", "refcocog")] == [
        "testA",
        "testA",
        "test",
    ]
    row = {"question_id": "3", "answer": ["cup", "left"], "bbox": [1.0, 2.0, 3.0, 4.0]}
    samples = RefCoco(split="val").samples(hub_copy(tmp_path, {"val": [row, row]}))
    assert [sample.id for sample in samples] == ["3-0", "3-1", "3-2", "3-3"]


class Hub(BaseHTTPRequestHandler):
    """Serves the folder `server.folder` as any data set, and notes which files are fetched."""

    def do_GET(self):
        folder, commit = self.server.folder, "1" * 40
        names = [f.relative_to(folder).as_posix() for f in folder.rglob("*") if f.is_file()]
        if "/resolve/" in self.path:
            name = self.path.partition("/resolve/")[2].partition("/")[2]
            self.server.fetched.add(name)
            body = (folder / name).read_bytes()
        elif "/tree/" in self.path:
            sizes = {name: (folder / name).stat().st_size for name in names}
            entries = [{"type": "file", "path": n, "size": sizes[n], "oid": n[-9:]} for n in names]
            body = json.dumps(entries).encode()
        else:
            siblings = [{"rfilename": name} for name in names]
            body = json.dumps({"id": "a/b", "sha": commit, "siblings": siblings}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


def test_only_the_split_is_fetched_and_it_reads_again_without_the_hub(tmp_path):
    code = "from flowbench_tasks import CountBench\n"
    code += "print([s.references for s in CountBench().samples(None)])"

    def read(port):
        hub = {
            "HF_ENDPOINT": f"http://127.0.0.1:{port}",
            "HF_HOME": str(tmp_path / "home"),
            "HF_HUB_OFFLINE": "0",
        }
        done = subprocess.run(
            [sys.executable, "-c", code], env=os.environ | hub, capture_output=True, text=True
        )
        assert done.stdout == "[('2',), ('3',)]\n", done.stderr

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder = counts(
            tmp_path / "repository", 2, 3, train=[{"question": "?", "number": 9}]
        )
        server.fetched = set()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        read(server.server_port)
        server.shutdown()
    assert server.fetched == {"README.md", "data/test-00000-of-00001.parquet"}
    read(server.server_port)
