"""TLS and API keys, on every protocol."""

import contextlib
import http.client
import json
import ssl

import grpc
import pytest
import trustme
from commands import invoke
from servers import serving

from cellmill.protos.serving_api_pb2 import SSLConfig
from cellmill.serving.protocols.table import SERVICES

KEY = "s3cret-key"
HEALTH = "/grpc.health.v1.Health/Check"
REFLECTION = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


def _ssl_config(authority, **changes):
    own = authority.issue_cert("127.0.0.1")
    fields = {
        "server_key": own.private_key_pem.bytes(),
        "server_cert": own.cert_chain_pems[0].bytes(),
        "custom_ca": authority.cert_pem.bytes(),
    }
    return str(SSLConfig(**{**fields, **changes}))


@pytest.fixture(scope="module")
def secure(kinds, authority, tmp_path_factory):
    folder = tmp_path_factory.mktemp("secure")
    (folder / "ssl").write_text(_ssl_config(authority))
    (folder / "keys").write_text(f"# the team's\r\nother\r\n\r\n {KEY} \r\n", "utf-8-sig")
    flags = [f"--ssl_config_file={folder / 'ssl'}", f"--api_key_file={folder / 'keys'}"]
    with serving(folder, kinds, *flags) as server:
        yield server
    assert KEY not in server.log.read_text()


def _status(server, authority, path, body=None, key=None, identity=None):
    context = ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())
    if identity:
        identity.configure_cert(context)
    connection = http.client.HTTPSConnection("127.0.0.1", server.port, context=context, timeout=240)
    with contextlib.closing(connection):
        headers = {"Authorization": key} if key else {}
        connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
        return connection.getresponse().status


def _code(server, authority, method, key=None, identity=None):
    own = (
        [identity.private_key_pem.bytes(), identity.cert_chain_pems[0].bytes()] if identity else []
    )
    roots = authority and grpc.ssl_channel_credentials(authority.cert_pem.bytes(), *own)
    with server.channel(roots) as channel:
        try:
            list(
                channel.unary_stream(method)(b"", metadata=[("authorization", key)] if key else [])
            )
        except grpc.RpcError as error:
            return error.code().name
    return "OK"


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("/v1/models/kinds:predict", {"instances": [1]}, 200),
        ("/v1/models/kinds", None, 200),
        ("/v2", None, 200),
        ("/v2/models/kinds/ready", None, 200),
        ("/v2/models/kinds/infer", {"inputs": []}, 400),
        ("/v1/embeddings", {"model": "kinds", "input": "a"}, 400),
        ("/metrics", None, 200),
        ("/elsewhere", None, 404),
    ],
)
def test_rest_needs_a_key(secure, authority, path, body, status):
    keys = [None, "Bearer", f"Bearer {KEY}x", KEY, "Bearer # the team's", f"bearer {KEY}"]
    assert [_status(secure, authority, path, body, key) for key in keys] == [401] * 5 + [status]


def test_grpc_needs_a_key_except_for_the_probes(secure, authority):
    methods = [f"/{service.name}/{name}" for service in SERVICES for name in service.methods]
    codes = {m: _code(secure, authority, m, "Bearer x") for m in [*methods, HEALTH, REFLECTION]}
    open_to_all = {m.rpartition("/")[2] for m, code in codes.items() if code != "UNAUTHENTICATED"}
    assert open_to_all == {"ServerLive", "ServerReady", "Check"}
    for method in (REFLECTION, "/inference.GRPCInferenceService/ServerMetadata"):
        assert _code(secure, authority, method, f"Bearer {KEY}") == "OK"


def test_probes_need_no_key_and_nothing_is_served_in_the_clear(secure, authority):
    probes = ["/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"]
    assert [_status(secure, authority, path) for path in probes] == [200] * 4
    assert (_code(secure, authority, HEALTH), _code(secure, None, HEALTH)) == ("OK", "UNAVAILABLE")
    with pytest.raises((ConnectionError, http.client.HTTPException)):
        secure.send("/healthz")


@pytest.mark.exhaustive
def test_clients_may_have_to_show_a_certificate(encoder, authority, tmp_path):
    (tmp_path / "ssl").write_text(_ssl_config(authority, client_verify=True))
    flags = [f"--ssl_config_file={tmp_path / 'ssl'}", "--workers=2"]
    with serving(tmp_path, encoder, *flags) as server:
        known = authority.issue_cert("client")
        assert _status(server, authority, "/v2", identity=known) == 200
        assert _code(server, authority, HEALTH, identity=known) == "OK"
        for identity in (None, trustme.CA().issue_cert("client")):
            assert _code(server, authority, HEALTH, identity=identity) == "UNAVAILABLE"
            with pytest.raises(OSError):
                _status(server, authority, "/v2", identity=identity)


@pytest.mark.parametrize(
    ("flag", "text", "problem"),
    [
        ("api_key_file", "\n# none\n", "has no key"),
        ("api_key_file", f"a\nBearer {KEY}\n", "file:2: a key must be ASCII"),
        ("ssl_config_file", f"server_key: '{KEY}\n", "is not an SSLConfig"),
        ("ssl_config_file", f"server_key: '{KEY}.pem'", "not the name of a file"),
        ("ssl_config_file", "client_verify: true", "no custom_ca"),
    ],
)
def test_a_bad_file_is_refused_and_not_quoted(tmp_path, flag, text, problem):
    (tmp_path / "file").write_text(text)
    output = invoke("serve", tmp_path, f"--{flag}={tmp_path / 'file'}", code=2).output
    assert problem in output and KEY not in output
