"""How much memory a message takes once it is parsed, read off its bytes beforehand.

Two bytes on the wire can become a hundred in protobuf's arena, so the size alone is no guide.
"""

import numpy as np
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError, Message

from kernelwire import wire
from kernelwire.errors import Error, ResourceExhausted
from kernelwire.v1.program_pb2 import Program
from kernelwire_server._native import BufferPool, OverBudget, Reservation
from kernelwire_server.devices.cpu import Cpu

# Each level is read in Python, so the count bounds the time too.
MOST_FIELDS = 250_000

# Measured peaks, rounded up: protobuf's arrays double as they grow, and the decoder copies them.
_PER_FIELD = 512
PER_NUMBER = 36
# A short message isn't worth reading, and is charged as if it were the worst.
_SHORT_BYTES = 128
_PER_SHORT_BYTE = 72

# Enough to release as many of the SDK's results as a session can hold.
_ALLOWANCE_BYTES = 64 << 20

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_STEPS = Program.DESCRIPTOR.fields_by_name["steps"]
_UNPACKED = (FieldDescriptor.TYPE_STRING, FieldDescriptor.TYPE_BYTES)
_FLOAT_BYTES = {FieldDescriptor.TYPE_FLOAT: 4, FieldDescriptor.TYPE_DOUBLE: 8}


class MessageBudget:
    """Charges messages to the memory limit or, if that is full, to an allowance beside it.

    So a full server still reads the call that would free memory, and unloads nothing for one that
    it hasn't read.
    """

    def __init__(self, cpu: Cpu) -> None:
        self._cpu = cpu
        self._allowance = BufferPool(min(cpu.memory_limit, _ALLOWANCE_BYTES))

    def reserve(self, nbytes: int) -> Reservation:
        try:
            return self._cpu.reserve_if_free(nbytes) or self._allowance.reserve(nbytes)
        except OverBudget:
            return self._cpu.reserve(nbytes)


def expansion(message_type: type[Message], message: bytes) -> int:
    """An upper bound on what parsing and decoding allocate, beyond plain copies of the bytes."""
    total = fields = steps = 0
    pending = [(message_type.DESCRIPTOR, 0, len(message))]
    while pending:
        kind, position, end = pending.pop()
        while position < end:
            fields += 1
            if fields > MOST_FIELDS:
                raise _too_many_fields(steps)
            number, start, position = _field_at(message, position, end)
            field, size = kind.fields_by_number.get(number), position - start
            if field is None or field.type in _UNPACKED:
                continue
            steps += field is _STEPS
            if size <= _SHORT_BYTES:
                total += size * _PER_SHORT_BYTE
            elif field.message_type:
                pending.append((field.message_type, start, position))
            elif field.type in _FLOAT_BYTES:
                total += size // _FLOAT_BYTES[field.type] * PER_NUMBER
            else:
                last_bytes = np.frombuffer(message, np.int8, size, start) >= 0
                total += int(np.count_nonzero(last_bytes)) * PER_NUMBER
    return total + fields * _PER_FIELD


def _too_many_fields(steps: int) -> Error:
    if steps > wire.PROGRAM_STEPS:
        return wire.program_too_long()
    advice = "its program is too long, so split it" if steps > 1 else "split it"
    return ResourceExhausted(
        f"the message is past the limit of {MOST_FIELDS} fields; "
        f"{advice}, or send elements as packed lists or raw data"
    )


def _field_at(message: bytes, position: int, end: int) -> tuple[int, int, int]:
    """The field's number, and where its delimited contents, if any, start and stop."""
    tag, position = _varint(message, position, end)
    size, wire_type = 0, tag & 7
    if wire_type == _DELIMITED:
        size, position = _varint(message, position, end)
    elif wire_type == _VARINT:
        _, position = _varint(message, position, end)
    elif wire_type in (_FIXED64, _FIXED32):
        position += 8 if wire_type == _FIXED64 else 4
    else:
        raise DecodeError
    if position + size > end:
        raise DecodeError
    return tag >> 3, position, position + size


def _varint(message: bytes, position: int, end: int) -> tuple[int, int]:
    if position < end and message[position] < 0x80:
        return message[position], position + 1
    value = 0
    for count, byte in enumerate(message[position : min(position + 10, end)]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, position + count + 1
    raise DecodeError
