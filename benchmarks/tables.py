"""Tables: whole calls on one host, beside faiss and cpprb in this process."""

import argparse
import itertools
import time

import cpprb
import faiss
import numpy as np

import kernelwire as kw
from harness import MIB, POOL_SECONDS, Figure, faster, kernelwire_server, memory, report
from searchers import CLIENTS, TOP, WIDTH, against_one
from timing import medians, microseconds

ROWS = 500_000
REPLAY_ROWS, BATCH = 1_000_000, 256
BLOCK = 20_000
RNG = np.random.default_rng(0)


def search() -> list[Figure]:
    with kernelwire_server() as server, kw.connect(server.address) as k:
        columns = {"vector": (WIDTH, "float32"), "group": ((), "int16")}
        docs = k.session("search").table("docs", columns, keyed=True)
        index, groups = faiss.IndexFlatIP(WIDTH), RNG.integers(100, size=ROWS, dtype=np.int16)
        for start in range(0, ROWS, BLOCK):
            index.add(vectors := RNG.standard_normal((BLOCK, WIDTH), np.float32))
            keys = np.arange(start, start + BLOCK)
            docs.upsert(keys, {"vector": vectors, "group": groups[keys]})
        query = RNG.standard_normal(WIDTH, np.float32)
        bitmap = np.packbits(groups == 7, bitorder="little")  # Made beforehand, to faiss's gain.
        chosen = faiss.SearchParameters(sel=(_selector := faiss.IDSelectorBitmap(bitmap)))
        figures = []
        for work, peer, where, params, target in (
            (f"top {TOP} of {ROWS:,} × {WIDTH}", "faiss's flat index", None, None, 2.5),
            (
                f"top {TOP} of {ROWS:,} × {WIDTH}, with a filter that keeps 1%",
                "faiss with a selector",
                lambda row: row["group"] == 7,
                chosen,
                1,
            ),
        ):
            calls = {
                "ours": lambda where=where: docs.search("vector", query, TOP, where).keys,
                "theirs": lambda params=params: index.search(query[None], TOP, params=params)[1][0],
            }
            assert calls["ours"]().tolist() == calls["theirs"]().tolist()
            ours, theirs = medians(calls, rounds=11, turn=0.15).values()
            figures.append(faster(work, ours, peer, theirs, target))
        work = f"the unfiltered search, from {CLIENTS} clients"
        return [*figures, against_one(work, server.address, "docs")]


def replay() -> list[Figure]:
    """A row is a small transition, of 140 bytes."""
    layouts = {
        "obs": (16, "float32"),
        "act": ((), "int64"),
        "rew": ((), "float32"),
        "next_obs": (16, "float32"),
    }
    peer = cpprb.PrioritizedReplayBuffer(
        REPLAY_ROWS,
        {
            name: {"shape": shape or 1, "dtype": np.dtype(dtype)}
            for name, (shape, dtype) in layouts.items()
        },
        alpha=1.0,
    )
    with kernelwire_server() as server, kw.connect(server.address) as k:
        table = k.session().table("replay", layouts, REPLAY_ROWS)
        episode = {
            name: np.ones((200, *np.zeros(shape).shape), dtype)
            for name, (shape, dtype) in layouts.items()
        }
        for priorities in RNG.random((REPLAY_ROWS // 200, 200)) + 0.01:
            table.extend(episode, priorities)
            peer.add(**episode, priorities=priorities)
        fresh = itertools.cycle(RNG.random((99, BATCH)) + 0.01)
        calls = {
            "rows": lambda: table.update_priorities(table.sample(BATCH, True).keys, next(fresh)),
            "windows": lambda: table.update_priorities(
                table.sample(BATCH, True, length=4).keys, next(fresh)
            ),
            "theirs": lambda: peer.update_priorities(peer.sample(BATCH)["indexes"], next(fresh)),
        }
        rows, windows, theirs = medians(calls, rounds=21, turn=0.1).values()
    return [
        faster(
            f"sample {BATCH} of a million by priority, and update them", rows, "cpprb", theirs, 1
        ),
        faster(
            "sample and update 256 windows of 4, from episodes of 200",
            windows,
            "cpprb's single rows",
            theirs,
            None,
        ),
    ]


def keys() -> list[Figure]:
    """Each turn deletes a key and adds a new one, or replaces a row."""
    row, figures = {"vector": np.ones((1, 100), np.float32)}, []

    def times(table: kw.Table, held: list[int]) -> list[float]:
        spent = []
        for at in RNG.integers(len(held), size=300):
            old, held[at] = np.array([held[at]]), RNG.integers(2**62)
            new, marks = np.array([held[at]]), [time.perf_counter()]
            for call in (
                lambda old=old: table.delete(old),
                *[lambda new=new: table.upsert(new, row)] * 2,
            ):
                call()
                marks.append(time.perf_counter())
            spent.append(np.diff(marks))
        return np.median(spent, 0)

    with kernelwire_server() as server, kw.connect(server.address) as k:
        s, tables = k.session(), []
        for size in 1_000_000, 1000:
            table, held = (
                s.table(str(size), {"vector": (100, "float32")}, keyed=True),
                RNG.integers(2**62, size=size),
            )
            table.upsert(held, {"vector": np.broadcast_to(row["vector"], (size, 100))})
            tables.append((table, held))
        large, small = np.median([[times(*each) for each in tables] for _ in range(11)], 0)
        assert [len(table) for table, _ in tables] == [1_000_000, 1000]
    for work, ours, theirs in zip(
        ("delete", "upsert of a new key", "upsert of an old key"), large, small, strict=True
    ):
        against = f"in a thousand, {microseconds(theirs)}"
        figures.append(
            Figure(
                f"{work}, in a million rows",
                microseconds(ours),
                against,
                ours / theirs,
                "the time",
                at_most=1.5,
            )
        )
    return figures


def footprint() -> list[Figure]:
    """The process's growth or its charge, whichever is more."""
    count, block = 100_000, {"vector": np.ones((2000, WIDTH), np.float32)}
    with kernelwire_server() as server, kw.connect(server.address) as k:
        s = k.session()
        s.table("warm", {"vector": (WIDTH, "float32")}, keyed=True).upsert(
            [0], {"vector": block["vector"][:1]}
        )
        k.info()
        idle, docs = memory(server.pid), s.table("docs", {"vector": (WIDTH, "float32")}, keyed=True)
        held = np.arange(count)
        docs.upsert(held, {"vector": np.broadcast_to(block["vector"][0], (count, WIDTH))})
        for start in range(count, 11 * count, 2000):
            docs.delete(held[places := RNG.choice(count, 2000, replace=False)])
            held[places] = np.arange(start, start + 2000)
            docs.upsert(held[places], block)
        time.sleep(POOL_SECONDS)
        assert len(docs) == count
        used, rows = max(memory(server.pid) - idle, k.info().memory_in_use), count * WIDTH * 4
    work, against = (
        "memory after ten times its rows were replaced",
        f"the rows held, {rows / MIB:.0f} MiB",
    )
    return [Figure(work, f"{used / MIB:.0f} MiB", against, used / rows, "the size", at_most=1.3)]


def main() -> None:
    parts = {part.__name__: part for part in (search, replay, keys, footprint)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--publish", action="store_true", help="update docs/performance.md")
    options = parser.parse_args()
    chosen = [parts[options.only]] if options.only else parts.values()
    report(
        "tables", [each for part in chosen for each in part()], options.publish and not options.only
    )


if __name__ == "__main__":
    main()
