"""A Spark job that a test steers through files in the current folder.

It runs as many tasks as its argument says. Each writes what it holds to `seen/TASK-ID`, then waits for the file
`release`. The application stops once they have all ended.
"""

import json
import sys
import time
from pathlib import Path

from pyspark import SparkContext, TaskContext

FOLDER = Path.cwd()


def publish(path: Path, text: str) -> None:
    draft = FOLDER / f"draft-{path.name}"
    draft.write_text(text)
    draft.rename(path)


def hold(_: int) -> None:
    task = TaskContext.get()
    assert task is not None
    publish(FOLDER / "seen" / str(task.taskAttemptId()), json.dumps(task.resources()["gpu"].addresses))
    while FOLDER.exists() and not (FOLDER / "release").exists():
        time.sleep(0.2)


def main() -> None:
    (FOLDER / "seen").mkdir()
    spark = SparkContext()
    publish(FOLDER / "ui", spark.uiWebUrl or "")
    tasks = int(sys.argv[1])
    spark.parallelize(range(tasks), tasks).foreach(hold)
    spark.stop()


if __name__ == "__main__":
    main()
