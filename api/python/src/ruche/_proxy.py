"""Chooses a forward proxy from HTTPS_PROXY and NO_PROXY, as the Go client does, and words a proxy's own errors."""

import base64
import contextlib
import http.client
import ipaddress
import os
import re
from dataclasses import dataclass, field
from urllib.parse import SplitResult, unquote, urlsplit

_MAX_TEXT = 200
# The parts of an HTML page that are not its text.
_MARKUP = re.compile(r"(?is)<head\b.*?</head>|<!--.*?-->|<[^<>]*>")
_MAX_PAGE_BYTES = 32 << 10
_TOKEN = re.compile(r"(?i)ruche_[\w-]{26,}")


class ProxyError(ConnectionError):
    """An HTTP answer that did not come from a node."""

    def __init__(self, status: int, source: str, text: str = "") -> None:
        message = f"{source} answered {status} {http.client.responses.get(status, '')}".strip()
        super().__init__(f"{message}: {text!r}" if text else message)
        self.status = status
        # Set for an answer that waiting will not change, such as a redirect, a 403 or a 404.
        self.is_permanent = status < 500 and status not in (408, 429)


def proxy_error(response: http.client.HTTPResponse, page: bytes, token: str) -> ProxyError:
    text = page[:_MAX_PAGE_BYTES].decode(errors="replace")
    if response.getheader("Content-Type", "").startswith("text/html"):
        text = _MARKUP.sub(" ", text)
    if response.getheader("Location"):
        text = f"Location: {response.getheader('Location')}"
    # The page may repeat the request's headers, and so the token.
    text = _TOKEN.sub("ruche_…", " ".join(text.split()))
    if token:
        # An operator's token from a file need not look like one of Ruche's.
        text = text.replace(token, "…")
    shortened = text[:_MAX_TEXT] + "…" if len(text) > _MAX_TEXT else text
    return ProxyError(response.status, "a proxy or another server", shortened)


@dataclass(frozen=True)
class ForwardProxy:
    host: str
    port: int
    headers: dict[str, str] = field(repr=False)

    def explain(self, error: Exception) -> OSError:
        """Names the proxy in a failure to open a tunnel through it. http.client gives a refusal only as text."""
        refused = re.match(r"Tunnel connection failed: (\d+)", str(error))
        if refused:
            return ProxyError(int(refused[1]), f"the proxy {self.host}:{self.port}, from HTTPS_PROXY,")
        return ConnectionError(f"no tunnel through the proxy {self.host}:{self.port}, from HTTPS_PROXY: {error}")


def forward_proxy(url: SplitResult) -> ForwardProxy | None:
    """Ignores HTTP_PROXY, since that proxy could read the token."""
    setting = _variable("HTTPS_PROXY")
    exceptions = _variable("NO_PROXY").lower().split(",")
    if url.scheme != "https" or not setting or any(_matches(url, each.strip()) for each in exceptions):
        return None
    try:
        proxy = urlsplit(setting if "://" in setting else f"http://{setting}")
        host, port = proxy.hostname, proxy.port or 80
    except ValueError:
        host = None
    if not host or proxy.scheme != "http":
        # The setting may hold a password.
        raise ValueError("HTTPS_PROXY must be an http URL, such as http://proxy.example.com:3128")
    headers = {"Host": url.netloc if url.port else f"{url.netloc}:443"}
    if proxy.username is not None:
        credentials = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
        headers["Proxy-Authorization"] = f"Basic {base64.b64encode(credentials.encode()).decode()}"
    return ForwardProxy(host, port, headers)


def _variable(name: str) -> str:
    return (os.environ.get(name) or os.environ.get(name.lower(), "")).strip()


def _matches(url: SplitResult, pattern: str) -> bool:
    """A pattern is *, a network, a domain with its subdomains, or after a dot only those. A host may have a port."""
    host = url.hostname or ""
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(pattern, strict=False)
    name = pattern.removesuffix(f":{url.port or 443}").strip("[]")
    if name.startswith((".", "*.")):
        return host.endswith(name.removeprefix("*"))
    return name == "*" or (name != "" and f".{host}".endswith(f".{name}"))
