"""Turns the records of the gateway and of a service into what the gateway's node is told."""

import re
import ssl
from pathlib import Path
from string import Template

from skyplan.setup.local_inputs import LocalInputs
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.gateway import GatewayKeys
from skyplan_schemas.server_urls import is_loopback
from skyplan_schemas.service import Affinity, SecretAuth, Tls
from skyplan_schemas.service_records import ServiceRecord

from .on_node.table import Certificate, Definition, Settings
from .urls import host_label

# Below the ports that the kernel gives to outgoing connections, so that they are still free after a restart.
_ANY_PORT = [20000, 29999]


class MissingFileError(SkyplanError):
    pass


def _path(inputs: LocalInputs, written: str) -> Path:
    path = inputs.folder / inputs.caller.path(written)
    inputs.caller.check_inside(path, written)
    return path


def _read(inputs: LocalInputs, written: str) -> str:
    try:
        return _path(inputs, written).read_text(errors="replace")
    except OSError as error:
        raise MissingFileError(
            f"cannot read {written}: {error.strerror}", "Apply from a machine that has it."
        ) from None


def _certificate(inputs: LocalInputs, files: Tls) -> Certificate:
    certificate = Certificate(certificate=_read(inputs, files.certfile), key=_read(inputs, files.keyfile))
    try:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(_path(inputs, files.certfile), _path(inputs, files.keyfile), password="")
    except ssl.SSLError:
        raise SkyplanError(
            f"{files.certfile} and {files.keyfile} are not a certificate and its key",
            "Both must be in PEM format, and the key must have no passphrase.",
        ) from None
    return certificate


def node_settings(keys: GatewayKeys, inputs: LocalInputs, address: str, caddy: str, *, opens_ports: bool) -> Settings:
    """`opens_ports` is whether the provider has opened the range for this node, which then has it to itself."""
    loopback = is_loopback(address)
    usual = "none" if loopback and not keys.acme else "acme" if keys.domain else "internal"
    any_port = not (keys.ports or opens_ports) and (loopback or not keys.domain)
    acme = keys.acme
    return Settings(
        caddy=caddy,
        address=address,
        bind=address.replace("localhost", "127.0.0.1") if loopback else "",
        domain=keys.domain,
        ports=_ANY_PORT if any_port else [keys.port_range[0], keys.port_range[-1]],
        any_port=any_port,
        tls="files" if isinstance(keys.tls, Tls) else keys.tls or usual,
        certificate=_certificate(inputs, keys.tls) if isinstance(keys.tls, Tls) else None,
        acme_email=acme.email if acme else None,
        acme_directory=acme.directory if acme else None,
        acme_root=_read(inputs, acme.trusted_root) if acme and acme.trusted_root else None,
    )


def _filled(files: Tls, service: ServiceRecord, inputs: LocalInputs) -> Tls:
    """SkyPilot's examples pass these paths as secrets."""
    secrets = inputs.secrets(service.name, service.request.replica)
    return Tls(**{key: Template(path).safe_substitute(secrets) for key, path in files})


def definition_of(service: ServiceRecord, inputs: LocalInputs) -> Definition:
    settings = service.request.settings
    affinity = settings.load_balancer.session_affinity
    return Definition(
        label=host_label(service.name),
        auth="secret" if isinstance(settings.auth, SecretAuth) else settings.auth,
        round_robin=settings.load_balancing_policy == "round_robin",
        affinity_cookie=affinity == "cookie",
        affinity_header=affinity.header if isinstance(affinity, Affinity) else None,
        hold_seconds=settings.load_balancer.hold_seconds,
        silence_seconds=settings.load_balancer.stream_timeout_seconds,
        certificate=_certificate(inputs, _filled(settings.tls, service, inputs)) if settings.tls else None,
    )


def secret_of(service: ServiceRecord, inputs: LocalInputs) -> str | None:
    """The token that the user chose, if it is set here. Otherwise the node keeps the one that it has."""
    auth = service.request.settings.auth
    if not isinstance(auth, SecretAuth) or (value := inputs.secret(service.name, auth.secret)) is None:
        return None
    if not re.fullmatch(r"[!-~]{1,4096}", value.strip()):
        raise SkyplanError(
            f'the secret "{auth.secret}" cannot be a token',
            "Use ASCII letters, digits and punctuation, with no spaces.",
        )
    return value.strip()
