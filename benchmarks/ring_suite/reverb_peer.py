"""Times Reverb, in an environment of its own. Each line of input names a call to time."""

import subprocess
import sys
import time

import numpy as np
import reverb
import tensorflow as tf

ROW = np.arange(100, dtype=np.float32)
BATCH = 256
TABLES = {
    "uniform": reverb.selectors.Uniform,
    "prioritized": lambda: reverb.selectors.Prioritized(1),
}


def serve(capacity: int) -> None:
    server = reverb.Server(
        [
            reverb.Table(
                name, sampler(), reverb.selectors.Fifo(), capacity, reverb.rate_limiters.MinSize(1)
            )
            for name, sampler in TABLES.items()
        ]
    )
    print(server.port, flush=True)
    sys.stdin.read()


def insert(client: reverb.Client, count: int, tables: list[str]) -> None:
    with client.trajectory_writer(num_keep_alive_refs=1) as writer:
        for at in range(count):
            writer.append({"row": ROW})
            for table in tables:
                writer.create_item(table, 1.0 + at % 7, {"row": writer.history["row"][-1]})
            if at % 1000 == 999:
                writer.flush(1000)  # Or it would hold every row.


def obey(address: str, capacity: int) -> None:
    client = reverb.Client(address)
    insert(client, capacity, list(TABLES))
    batches = {
        table: reverb.TrajectoryDataset(
            address, table, {"row": tf.float32}, {"row": tf.TensorShape([100])}, 2 * BATCH
        )
        .batch(BATCH)
        .as_numpy_iterator()
        for table in TABLES
    }
    print("ready", flush=True)
    for order in sys.stdin:
        work, count = order.split()
        start = time.perf_counter()
        if work == "insert":
            insert(client, int(count), ["uniform"])
        else:
            for _ in range(int(count)):
                assert (next(batches[work]).data["row"] == ROW).all()
        print((time.perf_counter() - start) / int(count), flush=True)


def main() -> None:
    if sys.argv[1] == "serve":
        return serve(int(sys.argv[2]))
    command = [sys.executable, __file__, "serve", sys.argv[1]]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as server:
        obey(f"localhost:{server.stdout.readline().strip()}", int(sys.argv[1]))


if __name__ == "__main__":
    main()
