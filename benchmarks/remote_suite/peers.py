"""The services that Kernelwire is measured against. Run as a program, it serves one of them."""

import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pyarrow as pa
from pyarrow import flight

from kernelwire.v1.tensor_pb2 import Tensor

_UNLIMITED = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
_FLIGHT_BATCH_BYTES = 2 << 20


class Plain:
    """A unary protobuf service that computes with NumPy, and an empty method beside it."""

    def __init__(self, address: str) -> None:
        self._channel = grpc.insecure_channel(address, _UNLIMITED)
        self.empty = self._channel.unary_unary("/Plain/Empty")
        self._cumsum = self._channel.unary_unary(
            "/Plain/Cumsum", Tensor.SerializeToString, Tensor.FromString
        )

    def cumsum(self, x: np.ndarray) -> np.ndarray:
        reply = self._cumsum(Tensor(shape=x.shape, data=x.tobytes()))
        return np.frombuffer(reply.data, np.float32).reshape(reply.shape)

    @staticmethod
    def serve() -> None:
        def cumsum(request: Tensor, context: grpc.ServicerContext) -> Tensor:
            x = np.frombuffer(request.data, np.float32).reshape(request.shape)
            return Tensor(shape=x.shape, data=x.cumsum(0).tobytes())

        methods = {
            "Empty": grpc.unary_unary_rpc_method_handler(lambda request, context: b""),
            "Cumsum": grpc.unary_unary_rpc_method_handler(
                cumsum, Tensor.FromString, Tensor.SerializeToString
            ),
        }
        handler = grpc.method_handlers_generic_handler("Plain", methods)
        server = grpc.server(ThreadPoolExecutor(4), [handler], options=_UNLIMITED)
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        print(f"127.0.0.1:{port}", flush=True)
        server.wait_for_termination()


class Flight:
    """Arrow Flight, from one array to one array, as Kernelwire's `put` and `numpy` are."""

    def __init__(self, address: str) -> None:
        self._client = flight.connect(f"grpc://{address}")

    def put(self, x: np.ndarray) -> None:
        table = pa.table({"x": x})
        writer, _ = self._client.do_put(flight.FlightDescriptor.for_path("x"), table.schema)
        with writer:
            writer.write_table(table, _FLIGHT_BATCH_BYTES // x.itemsize)

    def get(self) -> np.ndarray:
        return self._client.do_get(flight.Ticket(b"x")).read_all()["x"].to_numpy()

    @staticmethod
    def serve() -> None:
        class Server(flight.FlightServerBase):
            def do_put(self, context, descriptor, reader, writer) -> None:
                self.table = reader.read_all()

            def do_get(self, context, ticket) -> flight.RecordBatchStream:
                return flight.RecordBatchStream(self.table)

        server = Server("grpc://127.0.0.1:0")
        print(f"127.0.0.1:{server.port}", flush=True)
        server.serve()


if __name__ == "__main__":
    {"plain": Plain, "flight": Flight}[sys.argv[1]].serve()
