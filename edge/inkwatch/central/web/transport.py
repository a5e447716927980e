"""Security headers, the request size limit, and the handling of a reverse proxy's headers."""

from http import HTTPStatus

from flask import Flask, abort, request
from flask.sessions import SecureCookieSessionInterface
from werkzeug.http import parse_list_header
from werkzeug.middleware.proxy_fix import ProxyFix
from werkzeug.wrappers import Response

from inkwatch.config import CentralSettings, is_loopback_host

_MAX_REQUEST_BYTES = 100_000
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def _get_forwarded_values(header_name: str) -> list[str]:
    """Return the values of an X-Forwarded header, the client's first. A client can forge them."""
    return parse_list_header(request.headers.get(header_name, "").lower())


def is_https_request() -> bool:
    """Return whether the client uses HTTPS, to this server or to a proxy."""
    return request.is_secure or _get_forwarded_values("X-Forwarded-Proto")[:1] == ["https"]


class _SessionInterface(SecureCookieSessionInterface):
    def get_cookie_secure(self, app: Flask) -> bool:
        return is_https_request()


def _refuse_forwarded_plaintext() -> None:
    is_plaintext = _get_forwarded_values("X-Forwarded-Proto")[:1] == ["http"]
    if is_plaintext and not all(map(is_loopback_host, _get_forwarded_values("X-Forwarded-For"))):
        abort(HTTPStatus.FORBIDDEN, "The proxy serves this page without HTTPS, and central.allow_plaintext is not set.")


def _add_security_headers(response: Response) -> Response:
    response.headers.update(_SECURITY_HEADERS)
    return response


def configure_transport(app: Flask, settings: CentralSettings) -> None:
    """Add the headers and limits to `app`, and apply `settings.allow_plaintext` and `settings.trust_proxy`."""
    app.config["MAX_CONTENT_LENGTH"] = _MAX_REQUEST_BYTES
    app.session_interface = _SessionInterface()
    app.after_request(_add_security_headers)
    if not settings.allow_plaintext:
        app.before_request(_refuse_forwarded_plaintext)
    if settings.trust_proxy:
        app.wsgi_app = ProxyFix(app.wsgi_app, x_for=1, x_proto=0)  # type: ignore[method-assign]
