"""Accumulators in plain Python, and seeded operations to try on them and on a server."""

import numpy as np


class Refused(Exception):
    pass


class Model:
    def __init__(self, row_shape, dtype, keep_last):
        self.zero = np.zeros(row_shape, dtype)
        self.keep_last = keep_last
        self.first_index, self.rows = 0, []

    @property
    def end(self):
        return self.first_index + len(self.rows)

    def array(self):
        return np.array(self.rows, self.zero.dtype).reshape(len(self.rows), *self.zero.shape)

    def copy_index(self, row, index=None):
        index = self.end if index is None else index
        if index < self.first_index:
            raise Refused
        self.rows = self.rows + [self.zero] * (index + 1 - self.end)
        self.rows[index - self.first_index] = row
        self._forget()
        return index

    def extend(self, rows):
        index, self.rows = self.end, [*self.rows, *rows]
        self._forget()
        return index

    def truncate(self, index):
        self.rows = self.rows[: max(index - self.first_index, 0)]

    def update(self, indices, rows):
        self.rows = list(self.rows)
        for index, row in zip(indices, rows, strict=True):
            if not self.first_index <= index < self.end:
                raise Refused
            self.rows[index - self.first_index] = row

    def _forget(self):
        surplus = max(len(self.rows) - (self.keep_last or len(self.rows)), 0)
        self.first_index, self.rows = self.first_index + surplus, self.rows[surplus:]


def random_step(rng, model):
    """The name of a method, and its arguments. A few are refused."""
    span = model.keep_last or 12

    def rows(count):
        return rng.integers(1, 100, (count, *model.zero.shape)).astype(model.zero.dtype)

    def near_the_rows(beyond):
        return int(rng.integers(max(model.first_index - 1, 0), model.end + beyond))

    match rng.integers(10):
        case 0 | 1:
            return "copy_index", (rows(1)[0],)
        case 2:
            return "copy_index", (rows(1)[0], near_the_rows(3))
        case 3:
            return "copy_index", (rows(1)[0], model.end + int(rng.integers(2 * span)))
        case 4 | 5:
            return "extend", (rows(int(rng.choice([0, 2, 3, span + 2]))),)
        case 6 | 7:
            return "truncate", (near_the_rows(2),)
    count = int(rng.integers(4))
    return "update", (np.array([near_the_rows(1) for _ in range(count)], np.int64), rows(count))
