"""API keys and TLS. No message here quotes the files, which hold secrets."""

from __future__ import annotations

import hashlib
import re
import ssl
import tempfile
from collections.abc import Container
from pathlib import Path

from ...base.errors import ConfigError, FormatError
from ...base.text import read_text
from ...formats.messages import parse_text
from ...protos.serving_api_pb2 import SSLConfig
from ..config import MAX_CONFIG_BYTES
from ..errors import RequestError


def _digest(key: bytes) -> bytes:
    """Keys are compared by digest, so the time that it takes says nothing about them."""
    return hashlib.sha256(key).digest()


def read_api_keys(path: Path) -> frozenset[bytes]:
    keys = set()
    for number, line in enumerate(read_text(path, MAX_CONFIG_BYTES, ConfigError).split("\n"), 1):
        if (key := line.strip()) and not key.startswith("#"):
            if not re.fullmatch("[!-~]+", key):
                raise ConfigError(f"{path}:{number}: a key must be ASCII, with no spaces in it")
            keys.add(_digest(key.encode()))
    if not keys:
        raise ConfigError(f"{path}: has no key. Write one on each line")
    return frozenset(keys)


def check_key(authorization: bytes, keys: Container[bytes]) -> None:
    scheme, _, key = authorization.partition(b" ")
    if scheme.lower() != b"bearer" or _digest(key.strip()) not in keys:
        message = "The API key is missing or wrong. Send it as 'Authorization: Bearer KEY'"
        raise RequestError(message, "UNAUTHENTICATED")


def read_tls(path: Path) -> SSLConfig:
    """An `--ssl_config_file`, once it is known to work."""
    try:
        config = parse_text(SSLConfig, read_text(path, MAX_CONFIG_BYTES, ConfigError), path)
    except FormatError:
        raise ConfigError(
            f"{path}: is not an SSLConfig in text form. It has server_key, server_cert and "
            'custom_ca, each as PEM in quotes with "\\n" between lines, and client_verify'
        ) from None
    if config.client_verify and not config.custom_ca:
        raise ConfigError(f"{path}: has client_verify, but no custom_ca to verify clients with")
    try:
        tls_context(config)
    except (ssl.SSLError, TypeError) as cause:
        raise ConfigError(
            f"{path}: the key or a certificate cannot be used: {cause}. Each must be PEM text, "
            "not the name of a file, and the key must match server_cert and have no password"
        ) from None
    return config


def tls_context(config: SSLConfig) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile("w") as file:  # Python takes a key only from a file
        file.write(f"{config.server_cert}\n{config.server_key}\n")
        file.flush()
        context.load_cert_chain(file.name, password="")
    if config.client_verify:
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_verify_locations(cadata=config.custom_ca)
    return context
