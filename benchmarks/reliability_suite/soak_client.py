"""One client of the soak: mixed work, each result checked, until its standard input closes.

It prints a line for each piece of work: "ok", "refused", or what went wrong.
"""

import contextlib
import os
import select
import sys

import numpy as np

import kernelwire as kw

MIB = 1 << 20


class Work:
    def __init__(self, k: kw.Client, slot: int, seed: int) -> None:
        self._k = k
        self._slot = slot
        self._rng = np.random.default_rng(seed)

    def step(self) -> None:
        kinds = [self.small, self.product, self.program, self.large, self.results, self.gather]
        kinds += [self.durable, self.greedy, self.impatient, self.mistaken, self.replay]
        kinds[self._rng.choice(len(kinds), p=np.array([8, 2, 2, 2, 2, 3, 3, 1, 1, 1, 3]) / 28)]()

    def small(self) -> None:
        x = self._integers(7, 33)
        _expect(self._k.where(x > 0, x, -x), abs(x))

    def product(self) -> None:
        a, b = self._integers(3, 40, 64), self._integers(3, 64, 50)
        _expect(self._k.bmm(a.astype("float32"), b.astype("float32")), a @ b)

    def program(self) -> None:
        xs, bias = self._integers(200, 300), self._integers(300)
        ys = self._k.run(lambda p, xs, b: p.map(lambda x: p.cumsum(x + b, 0), xs), xs, bias)
        _expect(ys, (xs + bias).cumsum(1))

    def large(self) -> None:
        x = self._integers(int(self._rng.integers(1, 33)), MIB // 4)
        _expect(self._k.slice_copy(x, 1, 1), x[:, 1:])

    def results(self) -> None:
        """A client that is killed here leaves its session to expire."""
        with self._k.session(ttl=10) as s:
            x = self._integers(int(self._rng.integers(1, 9)), MIB // 4)
            _expect((s.put(x) * 2)[:, ::1024].numpy(), x[:, ::1024] * 2)

    def gather(self) -> None:
        self._append(self._k.session(f"gather-{self._slot % 4}"), 16_384)

    def durable(self) -> None:
        self._append(self._k.session(f"durable-{self._slot % 4}", durable=True), 1024)

    def replay(self) -> None:
        """A table that others write too, so each row tells its own number."""
        s = self._k.session(f"replay-{self._slot % 4}", durable=self._slot % 4 < 2)
        table = s.table("t", {"row": (4096, "int32"), "number": ((), "int32")}, capacity=200)
        with s.follow("t/row") as follower:
            with table.writer() as w:
                for number in self._integers(int(self._rng.integers(1, 40))):
                    w.append({"row": np.full(4096, number), "number": number})
            _, rows = next(follower)
        _expect(rows, rows[:, :1].repeat(4096, 1))
        keys, _, drawn = table.sample(16, prioritized=True)
        _expect(drawn["row"], drawn["number"][:, None].repeat(4096, 1))
        table.update_priorities(keys, self._rng.uniform(0.1, 1, 16))

    def greedy(self) -> None:
        """Together, these go past the memory limit."""
        rows = int(self._rng.integers(50, 400))
        column, row = self._integers(rows, 1), self._integers(MIB // 4)
        sums = self._k.run(lambda p, column, row: (column + row)[:, -1], column, row)
        _expect(sums, column[:, 0] + row[-1])

    def impatient(self) -> None:
        a = np.ones((1, 1024, 1024), "float32")
        with contextlib.suppress(kw.DeadlineExceeded), kw.timeout(self._rng.uniform(0.01, 0.1)):
            _expect(self._k.bmm(a, a), a * 1024)

    def mistaken(self) -> None:
        with contextlib.suppress(kw.InvalidArgument):
            self._k.cumsum(self._integers(MIB // 2), dim=3)
            raise AssertionError("a bad call was accepted")

    def _append(self, s: kw.Session, width: int) -> None:
        """Others write rows too, so this one is read back in the same call, with a neighbour."""
        row = np.full(width, self._rng.integers(1 << 30), "int32")
        index = int(self._rng.integers(1, 256))

        def write_and_read(p: kw.Program, row: kw.Traced) -> kw.Traced:
            p.copy_index("rows", row, index)
            return p["rows"][index - 1 : index + 1]

        other, mine = s.run(write_and_read, row)
        _expect(mine, row)
        _expect(other, np.full(width, other[0]))

    def _integers(self, *shape: int) -> np.ndarray:
        return self._rng.integers(-9, 10, shape, np.int8).astype("int32")


def _expect(actual: np.ndarray, expected: np.ndarray) -> None:
    if not np.array_equal(actual, expected):
        raise AssertionError("a wrong result")


def main(address: str, slot: int, seed: int) -> None:
    with kw.connect(address, timeout=120, shared_memory=slot % 2 == 0) as k:
        work = Work(k, slot, seed)
        while not select.select([sys.stdin], [], [], 0.02)[0]:
            try:
                work.step()
                outcome = "ok"
            except kw.ResourceExhausted:
                outcome = "refused"
            except Exception as error:
                outcome = repr(error)
            os.write(1, f"{outcome}\n".encode())  # In one piece, as all clients share the file.


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
