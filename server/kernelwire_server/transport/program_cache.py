"""Short programs come again and again, so each is decoded once, and keeps its plans."""

import functools

from kernelwire.v1 import program_pb2
from kernelwire_server.programs.program import Program
from kernelwire_server.transport.decoder import Decoder

_LONGEST_BYTES = 1024
_PROGRAMS = 128


class ProgramCache:
    def __init__(self) -> None:
        self._decode = functools.lru_cache(_PROGRAMS)(_decode)

    def decode(
        self, message: program_pb2.Program, session: str = "", incarnation: int = 0
    ) -> tuple[Program, Decoder]:
        """The program, and a decoder that knows the call's session, for the inputs."""
        encoded = message.SerializeToString()
        if len(encoded) > _LONGEST_BYTES:
            decoder = Decoder(session, incarnation)
            return decoder.program(message), decoder
        program, session, incarnation = self._decode(encoded, session, incarnation)
        return program, Decoder(session, incarnation)


def _decode(encoded: bytes, session: str, incarnation: int) -> tuple[Program, str, int]:
    decoder = Decoder(session, incarnation)
    program = decoder.program(program_pb2.Program.FromString(encoded))
    return program._replace(plans={}), decoder.session, decoder.incarnation
