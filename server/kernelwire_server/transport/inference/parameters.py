"""The parameters of a request and of its tensors. Unknown ones are passed over."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from kernelwire.errors import InvalidArgument, show_name
from kernelwire_server.transport.inference import inference_pb2 as pb

_LACKING = {
    "shared_memory_region": "send its elements in the message, or use Kernelwire's SDK",
    "classification": "ask for the scores themselves",
}


class InSequence(NamedTuple):
    """A request's place in a sequence."""

    id: str
    starts: bool
    ends: bool


def read_parameters(
    parameters: Mapping[str, pb.InferParameter],
) -> tuple[float | None, InSequence | None]:
    """The timeout in seconds, and the sequence."""

    def read(name: str, *kinds: type) -> Any:
        if name not in parameters or not (fields := parameters[name].ListFields()):
            return None
        if type(value := fields[0][1]) not in kinds:
            expected = " or ".join(kind.__name__ for kind in kinds)
            raise InvalidArgument(
                f"parameter {name} is a {fields[0][0].name}; it must be {expected}"
            )
        return value

    starts, ends = bool(read("sequence_start", bool)), bool(read("sequence_end", bool))
    sequence_id, microseconds = read("sequence_id", int, str), read("timeout", int)
    if not sequence_id and (starts or ends):
        raise InvalidArgument("a sequence needs a sequence_id other than 0 or the empty string")
    sequence = InSequence(str(sequence_id), starts, ends) if sequence_id else None
    return microseconds / 1e6 if microseconds else None, sequence


def check_parameters(tensor: Any) -> None:
    """To pass over one of these would give another result than the caller means."""
    for name, advice in _LACKING.items() if tensor.parameters else ():
        if name in tensor.parameters:
            raise InvalidArgument(
                f"{show_name(tensor.name)} has the parameter {name}, which Kernelwire "
                f"lacks; {advice}"
            )
