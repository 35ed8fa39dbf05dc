"""Runs compiled code one instruction at a time, each on its own device."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any

from kernelwire.dtypes import UINT8
from kernelwire.errors import ResourceExhausted
from kernelwire_server._native import Cancel, Job, OverBudget
from kernelwire_server.devices.cpu import Cpu, array_of
from kernelwire_server.devices.device import Legend, Storages, labelled, raise_if_stopped
from kernelwire_server.devices.view import View
from kernelwire_server.devices.vulkan.memory import Uploaded


def walk(
    cpu: Cpu,
    uploaded: Uploaded,
    job: Job,
    legend: Legend,
    storages: Storages,
    origins: dict[int, int],
    cancel: Cancel,
) -> Iterator[int]:
    """Yields each instruction's position once it is queued."""
    storages.update(legend.constants)
    for position, born, views, numbers, dead in (cursor := iter(job)):
        raise_if_stopped(cancel)
        method, options = legend.calls[position]
        if None in options:
            options = tuple(numbers)
        copies: dict[Hashable, Any] = {}
        if position in legend.lasting_uploads:
            copies = uploaded.setdefault(storages[views[0][0]], {})
            if copy := copies.get(views[0][1:]):
                storages[views[1][0]], method = copy, None
        try:
            for slot, nbytes in born.items():
                if slot not in storages:
                    device, texture = legend.homes[slot]
                    storages[slot] = device.allocate(*texture or (UINT8, (nbytes,)), bool(texture))
            bound = [
                View(
                    storages[slot],
                    dtype,
                    shape,
                    strides,
                    offset + origins.get(slot, 0) // dtype.itemsize,
                )
                for slot, dtype, shape, strides, offset in views
            ]
            if method:
                _call(cpu, method, bound, options, cancel)
            elif len(bound) == 1:  # Only a branch has one view and no method.
                cursor.decide(bool(array_of(bound[0]).flat[0]))
        except ResourceExhausted as error:
            raise labelled(legend.labels[position], error) from None
        if position in legend.lasting_uploads:
            copies[views[0][1:]] = storages[views[1][0]]
        for slot in dead:
            del storages[slot]
        yield position


def _call(
    cpu: Cpu,
    method: Callable[..., None],
    views: list[View[Any]],
    options: tuple[Any, ...],
    cancel: Cancel,
) -> None:
    while True:
        try:
            return method(*views, *options, cancel)
        except OverBudget as error:  # For scratch. A kernel can start again, as its sources stay.
            nbytes = error.args[0]
        cpu.reclaim(nbytes, cancel)
