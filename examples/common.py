"""What the examples share: their options, a server to talk to, and their checks."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import click

import kernelwire as kw

OUT = Path("out")

address_option = click.option(
    "--address", metavar="HOST:PORT", help="Use this server instead of starting one."
)
device_option = click.option(
    "--device", type=click.Choice(["cpu", "vulkan"]), default="cpu", help="Where tensors live."
)


@contextlib.contextmanager
def connect(address: str | None, device: str = "cpu") -> Iterator[tuple[kw.Client, str]]:
    """A client and its server's address. Without an address, the server runs in this process."""
    try:
        with contextlib.ExitStack() as stack:
            if address is None:
                import kernelwire_server  # The SDK alone is enough for a server elsewhere.

                address = stack.enter_context(kernelwire_server.serve()).address
            k = stack.enter_context(kw.connect(address))
            if device == "vulkan":
                stack.enter_context(wholly_on_gpu(k))
            yield k, address
    except kw.Error as error:
        raise click.ClickException(str(error)) from error


@contextlib.contextmanager
def wholly_on_gpu(k: kw.Client) -> Iterator[None]:
    """Check that shaders ran the block's operators, and that the CPU stood in for none."""
    with k.session() as s:
        s.put(0, device="vulkan")  # Without a GPU, this says what to install.
    before = k.info().devices[1]
    yield
    after = k.info().devices[1]
    check(
        after.shader_runs != before.shader_runs and after.cpu_fallbacks == before.cpu_fallbacks,
        f"every operator ran in shaders, on {after.adapter}",
    )


def check(holds: bool, claim: str) -> None:
    if not holds:
        raise click.ClickException(f"it is not true that {claim}")
    print(f"Checked: {claim}.")
