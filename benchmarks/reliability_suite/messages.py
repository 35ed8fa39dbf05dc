"""Makes requests for the fuzzer: valid ones, then edited by field or by byte."""

import hashlib
import math
import random

import numpy as np
from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.message import Message

from kernelwire import wire
from kernelwire.quantized import PANEL, STEP, panels_and_groups
from kernelwire.v1.program_pb2 import Program, RunRequest, Step
from kernelwire.v1.tensor_pb2 import BFLOAT16, BOOL, FLOAT32, INT64, UINT8, Tensor

SESSIONS = ["plain", "durable"]
NAMES = ["a", "b", "c", "d"]
RINGS = NAMES[:2]
"""Each session starts with these, whose rows are single float32s and int64s."""
TABLES = {"ring": {}, "queue": {"queue": True}, "keyed": {"keyed": True}}
COLUMNS = {"v": (FLOAT32, [2]), "n": (INT64, [])}
"""Each session starts with those tables too, which have these columns."""
STEPS = [field.name for field in Step.DESCRIPTOR.oneofs[0].fields if field.name != "sized"]

_RESULTS = {"topk": 2, "sort": 2, "put": 0, "accumulator": 0, "drop": 0, "truncate": 0, "update": 0}
_RESULTS |= {"require": 0, "table_upsert": 0, "table_delete": 0, "table_update_priorities": 0}
_RESULTS |= {
    "table_extend": 2,
    "table_get": 2,
    "table_pop": 3,
    "table_sample": 4,
    "table_search": 5,
}
_MASKS = ("condition", "mask")
_SCALARS = ("fill_value", "alpha", "seed", "pred")
_OPTIONAL = ("bias", "min", "max", "attn_mask", "alpha", "seed", "dtype", "keep_last")
_OPTIONAL_IN_TABLES = ("priorities", "after", "episode_starts", "length", "where")
_SMALL = ("dim", "dim0", "dim1", "start_dim", "end_dim", "index", "start", "length", "k")
_SMALL += ("diagonal", "decimals", "low", "correction", "scale", "eps")
_INTEGERS = [0, 1, -1, 2, -2, 3, 16, 17, 255, 65_536, 2**31 - 1, 2**31, 2**32, 2**40, 2**62]
_INTEGERS += [2**63 - 1, -(2**63), -(2**31)]
_FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, 1e-9, 5e-324, 1e18, 1e308, math.inf, -math.inf, math.nan]
_TEXTS = ["", " ", "cpu", "buffer", "texture", "\0", "a\nb", "%s%", "é" * 128, "😀" * 999, "x0"]
_TEXTS += [*SESSIONS, *NAMES, *TABLES, *COLUMNS, "ring/n", "keyed/.index", "queue/.columns"]


class Messages:
    def __init__(self, source: random.Random) -> None:
        self._random = source
        self._shape: list[int] = []
        self._dtype = FLOAT32
        self._variables: list[str] = []
        self._sizes: set[str] = set()
        self._in_session = False
        self.functions = [""]
        """Names that the server has given, the newest last."""

    def request(self, kind: type[Message]) -> Message:
        """Usually valid, since its tensors share a shape and a dtype."""
        pick = self._random.choice
        size = pick([0, 1, 2, 2, 3, 3, 5])
        self._shape = [pick([size] * 9 + [1, 4]) for _ in range(pick([0, 1, 2, 2, 3, 3, 3]))]
        if self._random.random() < 0.04:  # No elements, and so no bytes to bound the sizes.
            self._shape = [0, pick(_INTEGERS[5:15]), pick([1, 3, 2**20])]
            self._random.shuffle(self._shape)
        self._dtype = pick([*wire.dtypes_by_number(), *[FLOAT32, INT64] * 6])
        self._variables, self._sizes = [], set()
        message = kind()
        self._in_session = hasattr(message, "session") and (
            kind is not RunRequest or self._random.random() < 0.6
        )
        if isinstance(message, RunRequest):
            self._fill_run(message)
        else:
            self._fill_arguments(message)
        if self._in_session:
            message.session = pick(SESSIONS)
        if hasattr(message, "request_id") and self._random.random() < 0.2:
            message.request_id = str(self._random.randrange(1000))
        return message

    def edit(self, message: Message) -> None:
        """Give one field, at any depth, an extreme value or none."""
        target = self._random.choice(_parts(message))
        if not target.DESCRIPTOR.fields:
            return
        present = [field for field, _ in target.ListFields()]
        field = self._random.choice(present * 3 + list(target.DESCRIPTOR.fields))
        value = getattr(target, field.name)
        if self._random.random() < 0.15:
            target.ClearField(field.name)
        elif isinstance(value, Message):
            value.SetInParent()
        elif hasattr(value, "add"):
            for _ in range(self._random.choice([1, 1, 20])):
                value.append(value[0]) if value else value.add()
        elif hasattr(value, "append"):
            if value and self._random.random() < 0.7:
                value[self._random.randrange(len(value))] = self._extreme(field)
            else:
                value.extend([self._extreme(field)] * self._random.choice([1, 1, 15, 20]))
        else:
            setattr(target, field.name, self._extreme(field))

    def corrupt(self, data: bytes) -> bytes:
        start = self._random.randint(0, len(data))
        stop = self._random.choice([start, start + 1, start + 1, start + 8, len(data)])
        noise = self._random.randbytes(self._random.choice([1, 1, 2, 9]))
        insert = self._random.choice([b"", noise, noise, b"\xff" * 10, data[start:stop] * 2, data])
        return data[:start] + insert + data[stop:]

    def _fill_run(self, run: RunRequest) -> None:
        for _ in range(self._random.randint(1, 3)):
            self._fill_tensor(run.inputs.add())
        if self._random.random() < 0.25:
            function = run.functions.add()
            for _ in range(self._random.randint(0, 2)):
                self._fill_tensor(function.constants.add())
            if function.constants and self._random.random() < 0.3:
                tensor = function.constants[0]
                tensor.digest = hashlib.sha256(tensor.data).digest()
                tensor.ClearField("data")
            self._fill_program(function.program, 1 + len(function.constants))
            function.program.batch = self._random.random() < 0.2
            if self._random.random() < 0.3:
                sizes = [{"min": n, "symbol": self._random.choice(["", "n"])} for n in self._shape]
                function.program.inputs.add(name="x", dtype=self._dtype, shape=sizes)
        if self._random.random() < 0.25:
            run.function = self._random.choice(self.functions[-20:])
            del run.inputs[1:]
        else:
            self._fill_program(run.program, len(run.inputs))
        if self._in_session and self._random.random() < 0.2:
            run.keep.extend(f"kept{i}" for i in range(len(run.program.outputs)))
            run.holder = self._random.choice(["", "holder"])
        run.release.extend(self._random.choice([[], ["kept0", "kept1"]]))

    def _fill_program(self, program: Program, parameters: int) -> None:
        outside = len(self._variables)
        program.parameters.extend(self._define(parameters))
        for _ in range(self._random.choice([0, 1, 1, 1, 2, 2, 4])):
            operators = (
                STEPS[: STEPS.index("get")] + ["size", "size", "map", "scan", "cond", "run"] * 4
            )
            if self._in_session and not outside:
                operators += STEPS[STEPS.index("get") :] * 4
            operator, step = self._random.choice(operators), program.steps.add()
            arguments = getattr(step, operator)
            self._fill_arguments(arguments)
            body = getattr(arguments, "body", getattr(arguments, "true_branch", None))
            count = len(body.outputs) if body else _RESULTS.get(operator, 1)
            count += operator in ("max", "min") and arguments.HasField("dim")
            if self._random.random() < 0.2:
                self._add_size(step, arguments)
            step.results.extend(self._define(count))
            if operator in ("size", "first_index", "copy_index", "extend"):
                self._sizes.update(step.results)
        program.outputs.extend(self._variables[-self._random.randint(1, 2) :])
        del self._variables[outside:]

    def _fill_body(self, body: Program, has_state: bool) -> None:
        """It often starts with its first parameter, so that states and branches agree in shape."""
        self._fill_program(body, 1 + has_state)
        if self._random.random() < 0.5:
            body.outputs[:] = [body.parameters[0], *body.outputs[-1:] * has_state]

    def _add_size(self, step: Step, arguments: Message) -> None:
        """A variable in place of an integer."""
        fields = arguments.DESCRIPTOR.fields
        integers = [f for f in fields if f.type == Field.TYPE_INT64 or f.name == "subscripts"]
        if integers:
            field = self._random.choice(integers)
            sizes = [name for name in self._variables if name in self._sizes] or self._variables
            step.sized.step.CopyFrom(Step.FromString(step.SerializeToString()))
            size = step.sized.sizes.add(field=field.name, variable=self._random.choice(sizes))
            if not field.has_presence:
                size.item, size.bound = 0, self._random.choice(["", "", "start", "step"])

    def _define(self, count: int) -> list[str]:
        names = [f"x{len(self._variables) + i}" for i in range(count)]
        self._variables += names
        return names

    def _fill_arguments(self, message: Message) -> None:
        pick, rank = self._random.choice, len(self._shape)
        message.SetInParent()
        if hasattr(message, "table"):
            return self._fill_table_call(message)
        for field in message.DESCRIPTOR.fields:
            name, value = field.name, getattr(message, field.name)
            if name in _OPTIONAL and self._random.random() < 0.3:
                continue
            if name == "scales":
                if self._random.random() < 0.3:
                    self._quantize_weight(message)
            elif isinstance(value, Tensor):
                self._fill_operand(message, name, value)
            elif name == "tensors" and hasattr(message, "count"):
                # An empty tensor needs no chunks.
                settings = pick([{}, {"keep_last": 2, "first_index": 5}, {"max_rows": 3}])
                value.add(name=pick(NAMES), dtype=self._dtype, shape=[0, *self._shape], **settings)
                message.count = 1
            elif name == "page_size":
                message.page_size = pick([0, 1, 2])
            elif name == "tensors" and not hasattr(message, "subscripts"):
                for _ in range(pick([1, 2, 3])):
                    self._fill_tensor(value.add())
            elif name == "function":
                message.function = pick(self.functions[-20:])
            elif name in ("xs", "init", "inputs", "operands"):
                self._fill_tensor(value.add())
            elif name in ("body", "true_branch", "false_branch"):
                self._fill_body(value, has_state=hasattr(message, "init"))
            elif name == "subscripts":
                items = [{"index": 0}, {"slice": {"step": 2}}, {"new_axis": True}]
                for item in self._random.sample([*items, {"ellipsis": True}], pick([1, 2, 3])):
                    value.add(**item)
                for position in range(pick([0, 0, 1, 2])):
                    pick(value).tensor = position
                    self._fill_tensor(message.tensors.add(), INT64)
            elif name in ("kernel_size", "stride", "dilation"):
                value.append(pick([1, 1, 2]))
            elif name == "message":
                message.message = pick(["no", "{", "{0}{value}"])
            elif name == "normalized_shape":
                value.extend(self._shape[-1:])
            elif name == "pad":
                value.extend(self._random.choices([-1, 0, 1, 2], k=2 * pick([rank, rank // 2])))
            elif name in ("shape", "row_shape", "size"):
                value.extend(pick([[-1], self._shape[::-1], self._shape]))
            elif name in ("dims", "dim") and not field.has_presence:
                count = rank if name == "dims" else self._random.randint(0, rank)
                value.extend(self._random.sample(range(rank), count))
            elif name == "dtype":
                message.dtype = pick([self._dtype, *wire.dtypes_by_number()])
            elif name in ("name", "id", "holder"):
                setattr(message, name, pick(NAMES))
            elif name in _SMALL:
                setattr(message, name, pick([0, 0, 0, 1, 1, -1]))
            elif name in ("high", "num_samples", "end", "keep_last"):
                setattr(message, name, pick([1, 2, 3000]))
            elif field.type == Field.TYPE_BOOL and name != "durable":
                setattr(message, name, self._random.random() < 0.3)

    def _quantize_weight(self, message: Message) -> None:
        """With random bytes, so the scales may be anything."""
        rows, columns = self._random.choice([1, 3, 17]), min(max([*self._shape[-1:], 1]), 100)
        message.quantized_shape.extend([rows, columns])
        outer, bits = panels_and_groups(rows, columns), self._random.choice([4, 8])
        for tensor, dtype, shape, itemsize in (
            (message.weight, UINT8, [*outer, bits, PANEL, STEP], 1),
            (message.scales, BFLOAT16, [*outer, PANEL], 2),
        ):
            data = self._random.randbytes(math.prod(shape) * itemsize)
            tensor.CopyFrom(Tensor(dtype=dtype, shape=shape, data=data))

    def _fill_table_call(self, message: Message) -> None:
        pick, count = self._random.choice, self._random.choice([0, 1, 1, 2, 3, 40])
        message.table = pick([*TABLES])
        for field in message.DESCRIPTOR.fields:
            name, value = field.name, getattr(message, field.name)
            if name in _OPTIONAL_IN_TABLES and self._random.random() < 0.6:
                continue
            if name == "columns" and field.message_type:
                value.add(name=pick(NAMES), dtype=self._dtype, row_shape=self._shape)
                message.table, message.capacity = pick(NAMES), pick([1, 40, 2**40])
            elif name == "columns":
                value.extend(COLUMNS)
            elif name == "rows":
                for dtype, row_shape in COLUMNS.values():
                    self._fill_tensor(value.add(), dtype, [count, *row_shape])
            elif name in ("keys", "episode_starts"):
                keys = sorted(self._random.choices(range(1, 50), k=count))
                value.CopyFrom(Tensor(dtype=INT64, shape=[count], ints=keys))
            elif name in ("priorities", "query"):
                self._fill_tensor(value, FLOAT32, [2 if name == "query" else count])
            elif name == "where":
                message.where_columns.append("n")
                self._fill_program(value, 1)
            elif name in ("column", "metric"):
                setattr(message, name, "v" if name == "column" else pick(["dot", "cosine", "l2"]))
            elif name in ("count", "k", "length", "min_rows", "after"):
                setattr(message, name, pick([1, 1, 2, 3]))
            elif field.type == Field.TYPE_BOOL:
                setattr(message, name, self._random.random() < 0.3)

    def _fill_operand(self, message: Message, name: str, tensor: Tensor) -> None:
        kind, dtype, shape = message.DESCRIPTOR.name, None, None
        if name in _MASKS:
            dtype = BOOL
        elif name in ("index", "indices", "seed") or (kind, name) == ("EmbeddingRequest", "input"):
            dtype = INT64
        if name in _SCALARS or (name == "value" and kind in ("PadRequest", "MaskedFillRequest")):
            shape = []
        elif name == "bias" or (name == "weight" and kind.endswith("NormRequest")):
            shape = self._shape[-1:]
        elif name == "indices":
            shape = self._random.choice([[], self._shape[:1]])
        elif name == "index":  # Half of the operators that share these messages take a vector.
            shape = self._random.choice([self._shape, self._shape[:1]])
        self._fill_tensor(tensor, dtype, shape)

    def _fill_tensor(
        self, tensor: Tensor, dtype: int | None = None, shape: list[int] | None = None
    ) -> None:
        chance = self._random.random()
        if self._variables and chance < (0.1 if dtype or shape is not None else 0.8):
            tensor.variable = self._random.choice(self._variables)
            return
        if self._in_session and chance > 0.9:
            tensor.ref.name = self._random.choice([*NAMES, "kept0"])
            return
        tensor.dtype, tensor.weak = dtype or self._dtype, self._random.random() < 0.1
        shape = self._shape if shape is None or math.prod(shape) > 1000 else shape
        tensor.shape.extend(shape)
        count = math.prod(shape)
        forms = ["data", "data", "data", "floats", "ints", "uints", "bools"]
        form = self._random.choice(forms + ["ints"] * 9 * (dtype == INT64))  # Indices in range.
        if form == "data":
            itemsize = np.dtype(wire.dtypes_by_number()[tensor.dtype]).itemsize
            tensor.data = self._random.randbytes(count * itemsize)
        else:
            values = self._random.choices([0, 1], k=count)
            getattr(tensor, form).extend(map(bool, values) if form == "bools" else values)

    def _extreme(self, field: Field) -> object:
        pick = self._random.choice
        match field.cpp_type:
            case Field.CPPTYPE_INT64:
                return pick(_INTEGERS)
            case Field.CPPTYPE_UINT64:
                return pick(_INTEGERS) % 2**64
            case Field.CPPTYPE_UINT32:
                return pick(_INTEGERS) % 2**32
            case Field.CPPTYPE_DOUBLE:
                return pick(_FLOATS)
            case Field.CPPTYPE_ENUM:
                return self._random.randint(-1, 15)
            case Field.CPPTYPE_BOOL:
                return pick([False, True])
        if field.type == Field.TYPE_BYTES:
            return self._random.randbytes(pick([0, 1, 3, 4, 16, 20_000]))
        return pick(_TEXTS)


def _parts(message: Message) -> list[Message]:
    parts = [message]
    for field, value in message.ListFields():
        if field.message_type:
            for item in [value] if isinstance(value, Message) else value:
                parts += _parts(item)
    return parts
