"""Tokens, owners and TLS."""

import codecs
import json
import shlex
import subprocess

import grpc
import pytest

import kernelwire as kw
from kernelwire.v1 import kernels_pb2, server_pb2, sessions_pb2, tables_pb2
from kernelwire_server import serve
from support.processes import ServerProcess
from support.stubs import refused
from support.tools import GrpcurlError, grpcurl, tool

TOKENS = "# café\nalice:first-secret\n\n  bob : second-secret \t\nthird-secret"
METHODS = [
    f"/{service.full_name}/{method.name}"
    for module in (kernels_pb2, sessions_pb2, tables_pb2, server_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
]


@pytest.fixture
def token_file(tmp_path):
    (tmp_path / "tokens").write_text(TOKENS, "utf-8")
    return tmp_path / "tokens"


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    """Certificates from one authority, and "stranger", who signed their own."""
    folder = tmp_path_factory.mktemp("pems")

    def make(name, subject, *flags):
        command = [tool("openssl"), "req", "-x509", "-nodes", "-days", "2", "-subj", subject]
        command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", *flags]
        command += ["-keyout", f"{name}.key", "-out", f"{name}.pem"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    signed = ("-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE")
    make("ca", "/CN=authority")
    make("server", "/CN=server", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    for name, subject in (("alice", "/CN=alice"), ("renewed", "/CN=alice"), ("bob", "/CN=bob")):
        make(name, subject, *signed)
    make("stranger", "/CN=alice")
    return folder


def tls_flags(pems):
    return ("--tls-cert", pems / "server.pem", "--tls-key", pems / "server.key")


@pytest.mark.slow
def test_only_health_answers_without_the_token_and_no_token_is_logged(token_file, health):
    flags = ("--token", "flag-secret", "--token-file", token_file, "--log-level", "debug")
    with ServerProcess(*flags) as server, grpc.insecure_channel(server.address) as channel:
        assert (
            health(server.address) == health(server.address, "kernelwire.v1.Kernels") == "SERVING"
        )
        wrong = ["Bearer wrong-secret", "Bearer flag-secre", "Bearer ", "Basic flag-secret"]
        wrong += ["flag-secret", "Bearer alice:first-secret"]
        for method in METHODS:
            for headers in [[], *[[("authorization", value)] for value in wrong]]:
                with refused("UNAUTHENTICATED", "token"):
                    list(channel.unary_stream(method)(b"", metadata=headers))
        with pytest.raises(GrpcurlError, match="Unauthenticated"):
            grpcurl(server.address, "Sessions/List", {})
        header = "authorization: bearer  flag-secret"
        assert grpcurl(server.address, "Sessions/List", {}, "-H", header) == {}
        with kw.connect(server.address, token="first-secret\n") as k:
            assert k.add(1, 2) == 3
        with kw.connect(server.address) as k, pytest.raises(kw.Unauthenticated):
            k.add(1, 2)
        assert server.stop() == 0
        assert '"owner": "alice"' in server.log()
        assert "secre" not in server.log() + server.process.stdout.read()


@pytest.mark.parametrize(
    "saved",
    [
        TOKENS.encode(),
        TOKENS.encode() + b"\n\n",
        TOKENS.replace("\n", "\r\n").encode("utf-8-sig"),
        TOKENS.partition("\n")[2].encode("utf-8-sig"),
        TOKENS.replace("\n", "\r").encode("latin-1"),
        codecs.BOM_UTF16_LE + TOKENS.replace("\n", "\r\n").encode("utf-16-le"),
        codecs.BOM_UTF16_BE + TOKENS.encode("utf-16-be"),
    ],
    ids=["plain", "blank lines", "BOM and CRLF", "BOM", "Latin-1 and CR", "UTF-16LE", "UTF-16BE"],
)
def test_token_files_as_editors_save_them(token_file, saved):
    token_file.write_bytes(saved)
    with serve(token_file=token_file) as server:
        for token in ("first-secret", "second-secret", "third-secret"):
            with kw.connect(server.address, token=token) as k:
                k.session(token)
                assert k.sessions() == [token]


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ("a-secret".encode("utf-16-le"), "line 1 of .* is not UTF-8; save it as UTF-8"),
        (b"\n# nothing\n", "holds no token"),
        (b"a-secret\nalice:\n", "line 2 of .* not empty"),
        (b"alice a-secret", "without spaces"),
        (b"alice:a-secret\nbob:a-secret", "one token to two owners"),
    ],
)
def test_a_bad_token_file_is_refused_without_quoting_it(token_file, saved, message):
    token_file.write_bytes(saved)
    with pytest.raises(kw.InvalidArgument, match=message) as caught:
        serve(token_file=token_file)
    assert "a-secret" not in str(caught.value)


def test_credentials_that_make_no_sense_are_refused(pems):
    certificate = {"tls_cert": pems / "server.pem"}
    for options, message in [
        ({"token": " "}, "not empty"),
        ({"token": "x", "allow_anonymous": True}, "contradicts"),
        (certificate, "needs both"),
        ({"tls_client_ca": pems / "ca.pem"}, "needs both"),
        (certificate | {"tls_key": pems / "bob.key"}, "matches the certificate"),
        ({"tls_cert": __file__, "tls_key": __file__}, "must be PEM"),
    ]:
        with pytest.raises(kw.InvalidArgument, match=message):
            serve(**options)


@pytest.mark.parametrize(
    ("key", "serves"),
    [("rsa:2048", True), ("P-384", True), ("P-521", False), ("ed25519", False)],
)
def test_a_certificate_serves_or_is_refused_at_once(tmp_path, key, serves):
    kind = ["ec", "-pkeyopt", f"ec_paramgen_curve:{key}"] if key.startswith("P-") else [key]
    command = [tool("openssl"), "req", "-x509", "-nodes", "-keyout", "-", "-newkey", *kind]
    command += ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    pem = tmp_path / "both.pem"
    pem.write_bytes(subprocess.check_output(command).replace(b"\n", b"\r\n"))
    options, tls = {"tls_cert": pem, "tls_key": pem, "tls_client_ca": pem}, kw.Tls(pem, pem, pem)
    if serves:
        with serve(**options) as server, kw.connect(server.address, tls=tls) as k:
            assert k.add(1, 2) == 3
        return
    for start in (lambda: serve(**options), lambda: kw.connect("127.0.0.1:1", tls=tls)):
        with pytest.raises(kw.InvalidArgument, match="RSA, P-256 or P-384"):
            start()


def test_a_session_is_its_owners_alone_whatever_their_token(token_file, state, way):
    with serve(token_file=token_file, state_dir=state) as server:
        alice = kw.connect(server.address, token="first-secret")
        alice.session("job", durable=True).put([1], "x")
        for token in ("second-secret", "third-secret"):
            with kw.connect(server.address, token=token) as other:
                assert other.sessions() == []
                with pytest.raises(kw.NotFound):
                    other.attach("job")
                with pytest.raises(kw.NotFound):
                    other.add(alice.attach("job")["x"].numpy(), other.session("job")["x"])
                other.attach("job").delete()
            header = ("-H", f"authorization: Bearer {token}")
            for method, request in [
                ("Sessions/Delete", {"id": "job"}),
                ("Kernels/Transpose", {"input": {"ref": {"session": "job", "name": "x"}}}),
            ]:
                with pytest.raises(GrpcurlError, match="NotFound"):
                    grpcurl(server.address, method, request, *header)
        alice.close()

    token_file.write_text("alice:new-secret")
    with serve(token_file=token_file, state_dir=state) as server:
        with kw.connect(server.address, token="new-secret") as k:
            assert k.attach("job")["x"].numpy() == [1]
        with (
            kw.connect(server.address, token="first-secret") as k,
            pytest.raises(kw.Unauthenticated),
        ):
            k.sessions()


@pytest.mark.slow
def test_tls(pems, health):
    with ServerProcess(*tls_flags(pems), "--token", "secret") as server:
        trust = grpc.ssl_channel_credentials((pems / "ca.pem").read_bytes())
        assert health(server.address, credentials=trust) == "SERVING"
        with kw.connect(server.address, tls=pems / "ca.pem", token="secret") as k:
            assert k.add(1, 2) == 3
        for tls in (None, pems / "stranger.pem"):
            with (
                kw.connect(server.address, tls=tls, token="secret") as k,
                pytest.raises(kw.Unavailable),
            ):
                k.sessions()


@pytest.mark.slow
def test_mutual_tls_makes_the_subject_the_owner(pems, way):
    with ServerProcess(*tls_flags(pems), "--tls-client-ca", pems / "ca.pem") as server:

        def client(name):
            tls = kw.Tls(pems / "ca.pem", pems / f"{name}.pem", pems / f"{name}.key")
            return kw.connect(server.address, tls=tls)

        with client("alice") as alice, client("renewed") as renewed, client("bob") as bob:
            alice.session("job")
            assert (renewed.sessions(), bob.sessions()) == (["job"], [])
            assert [c.session("job").copy_index("t", 1) for c in (alice, renewed, bob)] == [0, 1, 0]
        for outsider in (client("stranger"), kw.connect(server.address, tls=pems / "ca.pem")):
            with outsider, pytest.raises(kw.Unavailable):
                outsider.add(1, 2)


@pytest.mark.slow
def test_beyond_loopback_a_token_is_generated_printed_and_kept(state, pems, health):
    tokens = set()
    for flags in ((), tls_flags(pems)):
        with ServerProcess("--listen", "0.0.0.0:0", "--state-dir", state, *flags) as server:
            assert "generated a token" in server.read_line()
            name, *arguments = shlex.split(server.read_line())
            assert arguments[-2].startswith("127.0.0.1:")
            reply = subprocess.run([tool(name), *arguments], capture_output=True, check=True)
            assert json.loads(reply.stdout)["version"] == kw.__version__
            tokens.add(arguments[-3].removeprefix("authorization: Bearer "))
            with (
                kw.connect(arguments[-2], tls=flags and pems / "ca.pem") as k,
                pytest.raises(kw.Unauthenticated),
            ):
                k.sessions()
    assert tokens == {(state / "token").read_text().strip()}
    assert (state / "token").stat().st_mode & 0o077 == 0


def test_no_token_is_generated_where_none_is_wanted():
    for options in ({}, {"listen": "0.0.0.0:0", "allow_anonymous": True}):
        with serve(**options) as server, kw.connect(server.address) as k:
            assert (server.generated_token, k.sessions()) == (None, [])
