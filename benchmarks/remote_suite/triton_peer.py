"""Times cumsum on Triton over gRPC. Run it with the Python of a `nvidia-pytriton` environment.

The arguments are sizes in bytes. The last line of output has the median seconds for each, as JSON.
"""

import json
import socket
import statistics
import sys
import timeit

import numpy as np
from pytriton.client import ModelClient
from pytriton.model_config import ModelConfig, Tensor
from pytriton.triton import Triton, TritonConfig


def main() -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    config = TritonConfig(
        grpc_address="127.0.0.1", grpc_port=port, allow_http=False, allow_metrics=False
    )
    with Triton(config=config) as triton:
        triton.bind(
            "cumsum",
            lambda requests: [{"y": request["x"].cumsum()} for request in requests],
            [Tensor(name="x", dtype=np.float32, shape=(-1,))],
            [Tensor(name="y", dtype=np.float32, shape=(-1,))],
            config=ModelConfig(batching=False),
        )
        triton.run()
        times = []
        with ModelClient(f"grpc://127.0.0.1:{port}", "cumsum") as client:
            for size in map(int, sys.argv[1:]):
                x = np.ones(size // 4, np.float32)
                assert client.infer_sample(x)["y"][15] == 16
                runs = timeit.repeat(lambda x=x: client.infer_sample(x), number=1, repeat=5)
                times.append(statistics.median(runs))
    print(json.dumps(times))


if __name__ == "__main__":
    main()
