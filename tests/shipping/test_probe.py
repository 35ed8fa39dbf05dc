"""The image's health check."""

import pytest

from kernelwire_server import probe
from shipping.cluster import free_port
from support.processes import ServerProcess

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("listen", ["127.0.0.1:{port}", "unix:{folder}/s"])
@pytest.mark.parametrize(
    "access",
    [
        "--token sesame",
        "--tls-cert {pem} --tls-key {pem}",
        "--tls-cert {pem} --tls-key {pem} --tls-client-ca {pem}",
    ],
)
def test_it_tells_a_running_server_from_a_dead_one(listen, access, certificate, tmp_path_factory):
    values = {"port": free_port(), "folder": tmp_path_factory.mktemp("s"), "pem": certificate}
    flags = f"--listen 127.0.0.1:0 --listen {listen} {access}".format(**values).split()
    with ServerProcess(*flags):
        assert probe.problem(flags) is None
    assert "doesn't answer" in probe.problem(flags)


def test_it_reads_the_environment(server, monkeypatch):
    monkeypatch.setenv("KERNELWIRE_LISTEN", server.address)
    assert probe.problem([]) is None


def test_it_says_that_it_cannot_find_a_picked_port():
    assert "fixed address" in probe.problem(["--listen", "127.0.0.1:0"])


def test_it_finds_the_servers_flags_behind_an_init_process(tmp_path):
    commands = {
        1: "/sbin/docker-init -- kernelwire-server --listen=unix:/s",
        7: "/opt/bin/python /opt/bin/kernelwire-server --listen=unix:/s",
        9: "python -m kernelwire_server.probe",
    }
    for pid, command in commands.items():
        (tmp_path / str(pid)).mkdir()
        (tmp_path / f"{pid}/cmdline").write_text(command.replace(" ", "\0") + "\0")
    assert probe.server_flags(tmp_path) == ["--listen=unix:/s"]
