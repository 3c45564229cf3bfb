"""Caddy's configuration.

Caddy fills in `{...}` in most strings, and takes `*` for a wildcard. So the user's secret enters only as an escaped
pattern, host and header names are checked here again, and no other text of the user's enters at all.
"""

from __future__ import annotations

import base64
import re
from typing import Any

from .slots import NOWHERE, check_seconds, dials, host_and_port
from .table import Certificate, GatewayError, Service, Settings, Table

Json = dict[str, Any]

ADMIN_SOCKET = "admin.socket"
ACME_ROOT = "acme-root.pem"
# Caddy flushes a response of unknown length at once, and the interval is for the others. Without the delay, a reload
# for one service would close the websockets of all.
_KEEP_STREAMS = {"flush_interval": "5ms", "stream_close_delay": "876000h"}
# Even a service that holds nothing must outlast a change of replicas.
_SHORTEST_HOLD = 2
# Each pass through Caddy adds ten characters to a request's `Via`, so this ends one that tunnels go on refusing.
_LONGEST_VIA = 400


def _plain(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_.:/@%+~\[\]-]+", text):
        raise GatewayError(f"{text!r} has a character that means something to Caddy")
    return text


def _duration(seconds: float) -> str:
    return f"{round(min(seconds, 1e9) * 1000)}ms"


def _literal(data: bytes) -> str:
    return "".join(f"\\x{byte:02x}" for byte in data)


def token_pattern(token: str) -> str:
    """Matches the token as a bearer token, or as the password of any user name.

    Caddy cannot decode base64. The name shifts the password by 0, 1 or 2 bytes within a group of three, so there are
    three endings. The characters that hold bits of the name are left open.
    """
    endings = [
        "." * skipped + _literal(base64.b64encode(b" " * shift + b":" + token.encode())[skipped:])
        for shift, skipped in ((0, 0), (1, 2), (2, 3))
    ]
    return f"^(?:(?i:bearer) +{_literal(token.encode())}|(?i:basic) +(?:.{{4}})*(?:{'|'.join(endings)}))$"


def _token_matchers(service: Service) -> list[Json]:
    matchers: list[Json] = [{"header_regexp": {"Authorization": {"pattern": token_pattern(service["token"])}}}]
    if service["definition"]["auth"] == "token":
        # The usual spelling is spared the pattern. This token is of our own making, and is hexadecimal.
        matchers.insert(0, {"header": {"Authorization": [f"Bearer {_plain(service['token'])}"]}})
    return matchers


def host_name(settings: Settings, service: Service) -> str:
    domain = settings["domain"]
    return _plain(f"{service['definition']['label']}.{domain}" if domain else settings["address"])


def tls_mode(table: Table, service: Service) -> str:
    settings = table["settings"]
    if service["definition"]["certificate"]:
        return "files"
    # A domain's services share one port, which cannot speak both HTTP and HTTPS.
    others = table["services"].values() if settings["domain"] and settings["tls"] == "none" else ()
    return "internal" if any(other["definition"]["certificate"] for other in others) else settings["tls"]


def _answer(status: int, body: str, **headers: str) -> Json:
    """It leaves the request's body unread, after which a connection in full duplex cannot be used again."""
    listed = {name.replace("_", "-"): [value] for name, value in headers.items()}
    return {"handler": "static_response", "status_code": status, "body": body, "headers": listed, "close": True}


def _selection(service_id: str, service: Service) -> Json:
    definition = service["definition"]
    usual = {"policy": "round_robin" if definition["round_robin"] else "least_conn"}
    if definition["affinity_header"]:
        return {"policy": "header", "field": _plain(definition["affinity_header"]), "fallback": usual}
    if definition["affinity_cookie"]:
        # A browser sends a host's cookies to all its ports, so each service has a name of its own.
        name = f"skyplan-{service_id}"
        return {"policy": "cookie", "name": name, "secret": service["cookie_secret"], "fallback": usual}
    return usual


def _hold_seconds(service: Service) -> float:
    return max(service["definition"]["hold_seconds"], _SHORTEST_HOLD)


def _balancer(service_id: str, service: Service, health_port: int) -> Json:
    definition = service["definition"]
    # A request fails if it is sent just as the server closes an idle connection, and some do so after two seconds.
    transport: Json = {"protocol": "http", "compression": False, "keep_alive": {"idle_timeout": "1s"}}
    transport["keep_alive"].update(max_idle_conns_per_host=256, probe_interval="30s")
    if definition["silence_seconds"]:
        # Caddy applies the first to TCP connections alone, and so not to tunnels.
        transport["read_timeout"] = transport["response_header_timeout"] = _duration(definition["silence_seconds"])
    return {
        "handler": "reverse_proxy",
        **_KEEP_STREAMS,
        "upstreams": [{"dial": dial} for dial in dials(service, service["seats"])],
        "transport": transport,
        # The user's own secret may be what the server itself asks for.
        "headers": {"request": {"delete": ["Authorization"]}} if definition["auth"] == "token" else None,
        "load_balancing": {
            "selection_policy": _selection(service_id, service),
            "try_duration": _duration(_hold_seconds(service)),
            "try_interval": "100ms",
            # A failure to connect is always tried again. By default, a GET that fails would repeat for the whole hold.
            "retry_match": [{"method": ["GET", "HEAD"], "expression": "{http.request.duration_ms} < 100.0"}],
        },
        "health_checks": {
            "active": {
                "uri": "/",
                "upstream": f"127.0.0.1:{health_port}",
                "headers": {"Slot": ["{http.reverse_proxy.active.target_upstream}"]},
                "interval": _duration(check_seconds(service)),
                "timeout": "30s",
            },
            # A dead replica has the least load, and would get every request.
            "passive": {"fail_duration": "1s", "max_fails": 1},
        },
    }


def _door(service_id: str) -> str:
    return f"unix/doors/{service_id}"


def _to_door(service_id: str, **transport: Json) -> Json:
    """Passes a request to the service's own server, within this Caddy."""
    return {
        "handler": "reverse_proxy",
        **_KEEP_STREAMS,
        "upstreams": [{"dial": _door(service_id)}],
        "headers": {"request": {"set": {"Host": ["{http.request.hostport}"]}}},
        "transport": {"protocol": "http", "compression": False, "network_proxy": {"from": "none"}, **transport},
    }


def _error_routes(service_id: str, service: Service, tls_name: str | None) -> list[Json]:
    # Each of these comes before any of the request has been sent.
    unserved = "{http.error.message}.matches('^(no upstreams available|dial |proxyconnect |socks connect )')"
    early = f"{{http.request.duration_ms}} < {_hold_seconds(service) * 1000:.1f}"
    few_passes = f"size({{http.request.header.Via}}) < {_LONGEST_VIA}"
    own_tls = {"tls": {"server_name": tls_name, "insecure_skip_verify": True}} if tls_name else {}
    # Within a subroute, it is not counted as load a second time.
    again = {
        "handler": "subroute",
        "routes": [{"handle": [_to_door(service_id, keep_alive={"enabled": False}, **own_tls)]}],
    }
    return [
        # A reload ends each hold early, and Caddy gives up when a tunnel refuses. The request then begins again.
        {"match": [{"expression": f"{unserved} && {early} && {few_passes}"}], "handle": [again]},
        {"match": [{"expression": unserved}], "handle": [_answer(503, "No replica is ready.\n", Retry_After="10")]},
        {"handle": [{**_answer(502, "The replica did not answer.\n"), "status_code": "{http.error.status_code}"}]},
    ]


def _server(listen: list[str], routes: list[Json]) -> Json:
    return {
        "listen": listen,
        "routes": routes,
        "protocols": ["h1", "h2"],
        "automatic_https": {"disable": True},
        "read_header_timeout": "60s",
        "trusted_proxies_unix": True,
        # Otherwise Go closes a request's body when the response begins, which cuts off a response that comes quickly.
        "enable_full_duplex": True,
    }


def _tls_policy(service_id: str, service: Service, table: Table) -> Json:
    settings = table["settings"]
    name = host_name(settings, service)
    # A client that dials an address sends no name.
    policy: Json = {"match": {"sni": [name]}} if settings["domain"] else {"default_sni": name, "fallback_sni": name}
    if tls_mode(table, service) == "files":
        policy["certificate_selection"] = {"any_tag": [service_id]}
    return policy


def _service_server(service_id: str, service: Service, table: Table) -> Json:
    """Caddy counts requests by server and first handler, so those that lack the token are not counted as load."""
    settings = table["settings"]
    routes: list[Json] = [{"handle": [_balancer(service_id, service, table["health_port"])]}]
    if service["definition"]["auth"] != "none":
        routes[0]["match"] = _token_matchers(service)
        challenge = 'Basic realm="Use the token as the password, with any user name"'
        routes.append({"handle": [_answer(401, "This service needs its token.\n", WWW_Authenticate=challenge)]})
    server = _server([_door(service_id)], routes)
    has_tls = not settings["domain"] and tls_mode(table, service) != "none"
    if not settings["domain"]:
        server["listen"].append(host_and_port(settings["bind"], service["port"]))
    if has_tls:
        server["tls_connection_policies"] = [_tls_policy(service_id, service, table)]
    errors = _error_routes(service_id, service, host_name(settings, service) if has_tls else None)
    return {**server, "errors": {"routes": errors}}


def _domain_server(table: Table) -> Json:
    settings, services = table["settings"], table["services"]
    routes: list[Json] = [
        {
            "match": [{"host": [host_name(settings, service)]}],
            "handle": [_to_door(service_id, keep_alive={"idle_timeout": "60s", "max_idle_conns_per_host": 256})],
        }
        for service_id, service in services.items()
    ]
    routes.append({"handle": [_answer(404, "No service has this name.\n")]})
    server = _server([host_and_port(settings["bind"], next(iter(services.values()))["port"])], routes)
    if any(tls_mode(table, service) != "none" for service in services.values()):
        server["tls_connection_policies"] = [_tls_policy(*each, table) for each in services.items()]
    return server


def _health_server(port: int) -> Json:
    """It answers 200 for a slot that is filled. Asking the replicas is the controller's work."""
    filled, empty = ([{"handler": "static_response", "status_code": status}] for status in (200, 503))
    link = {"header_regexp": {"Slot": {"name": "link", "pattern": "^unix/([0-9.:]+)$"}}}
    if_linked = {"match": [{"file": {"root": "slots", "try_files": ["{http.regexp.link.1}"]}}], "handle": filled}
    routes: list[Json] = [
        {"match": [link], "handle": [{"handler": "subroute", "routes": [if_linked, {"handle": empty}]}]},
        {"match": [{"header": {"Slot": [NOWHERE]}}], "handle": empty},
        {"handle": filled},
    ]
    return _server([f"127.0.0.1:{port}"], routes)


def _acme_issuer(settings: Settings, port: int) -> Json:
    # The challenge comes to the port that serves HTTPS, so that no port with plain HTTP is open.
    issuer: Json = {"module": "acme", "challenges": {"http": {"disabled": True}, "tls-alpn": {"alternate_port": port}}}
    if settings["acme_email"]:
        issuer["email"] = _plain(settings["acme_email"])
    if settings["acme_directory"]:
        issuer["ca"] = issuer["test_ca"] = _plain(settings["acme_directory"])
    if settings["acme_root"]:
        issuer["trusted_roots_pem_files"] = [ACME_ROOT]
    return issuer


def _tls_app(table: Table) -> Json:
    settings, services = table["settings"], table["services"]
    own: dict[str, Certificate] = {}
    names, port = set(), 0
    for service_id, service in services.items():
        if certificate := service["definition"]["certificate"] or settings["certificate"]:
            own[service_id] = certificate
        elif tls_mode(table, service) != "none":
            names.add(host_name(settings, service))
            port = service["port"]
    issuer = _acme_issuer(settings, port) if settings["tls"] == "acme" else {"module": "internal"}
    loaded = [{**certificate, "tags": [service_id]} for service_id, certificate in own.items()]
    return {
        "certificates": {"load_pem": loaded, "automate": sorted(names)},
        "automation": {"policies": [{"issuers": [issuer], "disable_ocsp_stapling": True}]},
        # OCSP is plain HTTP, which this Caddy would send to a tunnel.
        "disable_ocsp_stapling": True,
    }


def configuration(table: Table) -> Json:
    servers = {key: _service_server(key, service, table) for key, service in table["services"].items()}
    if table["settings"]["domain"] and servers:
        servers["domain"] = _domain_server(table)
    log = {
        "writer": {"output": "file", "filename": "caddy.log", "roll_size_mb": 10, "roll_keep": 2},
        # The proxy's own logger encodes every request, even with nothing to say. Errors are logged by the server.
        "exclude": ["admin.api", "http.handlers.reverse_proxy"],
        # Any header, and a query, may hold a credential.
        "encoder": {
            "format": "filter",
            "wrap": {"format": "json"},
            "fields": {"request>headers": {"filter": "delete"}, "request>uri": {"filter": "delete"}},
        },
    }
    return {
        "admin": {"listen": f"unix/{ADMIN_SOCKET}", "config": {"persist": False}},
        "logging": {"logs": {"default": log}},
        "storage": {"module": "file_system", "root": "storage"},
        "apps": {
            "http": {"metrics": {}, "servers": {**servers, "health": _health_server(table["health_port"])}},
            "tls": _tls_app(table),
            "pki": {"certificate_authorities": {"local": {"name": "skyplan gateway", "install_trust": False}}},
        },
    }
