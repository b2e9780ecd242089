#!/usr/bin/env python3
"""Times opening a large Spark event log: gpudeck against Spark's History Server.

The log is made from the events of a recorded run, in the History Server's default format (rolling, zstd) unless
`--plain` is given. The server's time runs from the first request for the application's stages to its answer, so
starting the JVM is not counted. Memory is each process's peak resident size.
"""

import argparse
import json
import os
import socket
import statistics
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
SAMPLE = ROOT / "tests/all/spark/recordings/3.5.10/eventlog/static/app-20270102181946-0000"
APP = SAMPLE.name
EXECUTORS, SLOTS, STAGE_SIZE = 50, 4, 2000
LOOPBACK = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def events(tasks: int) -> Iterator[dict[str, Any]]:
    """Yields the same few objects, changed in between."""
    sample = {event["Event"].removeprefix("SparkListener"): event for event in map(json.loads, SAMPLE.open())}
    yield from (sample[name] for name in ["LogStart", "ResourceProfileAdded", "EnvironmentUpdate", "ApplicationStart"])
    now = sample["ExecutorAdded"]["Timestamp"]
    for executor in range(EXECUTORS):
        sample["ExecutorAdded"]["Executor Info"]["Host"] = f"node{executor}"
        yield sample["ExecutorAdded"] | {"Executor ID": str(executor)}
    for stage in range(tasks // STAGE_SIZE):
        own = {"Stage ID": stage, "Number of Tasks": STAGE_SIZE, "Submission Time": now}
        info = sample["StageSubmitted"]["Stage Info"] | own
        yield sample["JobStart"] | {"Job ID": stage, "Submission Time": now, "Stage Infos": [info], "Stage IDs": [stage]}
        yield sample["StageSubmitted"] | {"Stage Info": info}
        for first in range(0, STAGE_SIZE, EXECUTORS * SLOTS):
            for kind, finished in [("TaskStart", 0), ("TaskEnd", now + 900)]:
                for index in range(first, first + EXECUTORS * SLOTS):
                    task = sample[kind]["Task Info"]
                    task |= {"Task ID": stage * STAGE_SIZE + index, "Index": index, "Partition ID": index}
                    task |= {"Executor ID": str(index % EXECUTORS), "Launch Time": now, "Finish Time": finished}
                    for metric in task["Accumulables"]:
                        metric["Update"] = metric["Value"] = hash((stage, index, metric["ID"])) % 100_000
                    yield sample[kind] | {"Stage ID": stage}
            now += 1000
        yield sample["StageCompleted"] | {"Stage Info": info | {"Completion Time": now}}
        yield sample["JobEnd"] | {"Job ID": stage, "Completion Time": now}
    yield sample["ApplicationEnd"] | {"Timestamp": now}


def write_log(folder: Path, tasks: int, plain: bool) -> None:
    with (folder / APP).open("w") as log:
        log.writelines(json.dumps(event, separators=(",", ":")) + "\n" for event in events(tasks))
    if not plain:
        rolling = folder / f"eventlog_v2_{APP}"
        rolling.mkdir()
        (rolling / f"appstatus_{APP}").touch()
        subprocess.run(["zstd", "-1", "-q", "--rm", folder / APP, "-o", rolling / f"events_1_{APP}.zstd"], check=True)


def gpudeck(binary: Path, folder: Path, tasks: int) -> tuple[float, float]:
    began = time.monotonic()
    with subprocess.Popen([binary, "snapshot", "--format", "json", "--spark", folder], stdout=subprocess.PIPE) as child:
        assert child.stdout is not None
        shown = json.load(child.stdout)
        usage = os.wait4(child.pid, 0)[2]
    assert shown["counts"]["succeeded"] == tasks
    return time.monotonic() - began, usage.ru_maxrss / 1024


def get(url: str) -> Any:
    with LOOPBACK.open(url) as reply:
        return json.load(reply)


def history_server(venv: Path, folder: Path, tasks: int) -> tuple[float, float]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environment = os.environ | {
        "SPARK_LOCAL_IP": "127.0.0.1",
        "PYSPARK_PYTHON": str(venv / "bin/python"),
        "SPARK_HISTORY_OPTS": f"-Dspark.history.fs.logDirectory={folder} -Dspark.history.ui.port={port}",
    }
    command = [str(venv / "bin/spark-class"), "org.apache.spark.deploy.history.HistoryServer"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            applications = f"http://127.0.0.1:{port}/api/v1/applications"
            listed: list[Any] = []
            while not listed:
                assert server.poll() is None, "the History Server did not start"
                time.sleep(0.5)
                try:
                    listed = get(applications)
                except (OSError, ValueError):
                    continue
            began = time.monotonic()
            stages = get(f"{applications}/{APP}/stages")
            seconds = time.monotonic() - began
            assert sum(stage["numCompleteTasks"] for stage in stages) == tasks
            return seconds, int(Path(f"/proc/{server.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
        finally:
            server.kill()


def main() -> None:
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=ROOT / "target/release/gpudeck")
    parser.add_argument("--pyspark", type=Path, default=cache / "gpudeck-test/pyspark-4.3.0", help="a venv with it")
    parser.add_argument("--stages", type=int, default=100, help=f"of {STAGE_SIZE} tasks each")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--plain", action="store_true")
    flags = parser.parse_args()
    tasks = flags.stages * STAGE_SIZE
    with tempfile.TemporaryDirectory() as name:
        write_log(Path(name), tasks, flags.plain)
        runs = [
            gpudeck(flags.binary, Path(name), tasks) + history_server(flags.pyspark, Path(name), tasks)
            for _ in range(flags.runs)
        ]
    ours, our_memory, theirs, their_memory = (statistics.median(figures) for figures in zip(*runs, strict=True))
    print(f"{tasks} tasks, medians of {flags.runs} runs")
    print(f"gpudeck         {ours:6.2f} s {our_memory:6.0f} MiB")
    print(f"History Server  {theirs:6.2f} s {their_memory:6.0f} MiB")
    print(f"ratio           {theirs / ours:6.1f}   {their_memory / our_memory:6.1f}")


if __name__ == "__main__":
    main()
