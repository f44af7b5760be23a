"""Who may use the console: those with the token, on its own host, from its own pages."""

import hmac
from urllib.parse import quote, urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from noeva_dagster.model.records import digest

FEEDS = "/api/feeds/"
SIGN_IN = "/sign-in"
NAME_COOKIE = "noeva_who"
_MONTH = 30 * 86400  # seconds
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Access:
    """Checks the console's token, and the cookie that a browser gets in exchange for it."""

    def __init__(self, token: str, address: str) -> None:
        self.address = urlsplit(address)
        self._token = token.encode()
        self._cookie_name = f"noeva_{digest(address)}"  # a cookie goes to every port of its host
        self._cookie_value = hmac.new(self._token, b"cookie", "sha256").hexdigest()

    def is_token(self, text: str) -> bool:
        return hmac.compare_digest(text.encode(errors="replace"), self._token)

    def has_bearer(self, http: Request) -> bool:
        scheme, _, token = http.headers.get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and self.is_token(token)

    def has_cookie(self, http: Request) -> bool:
        cookie = http.cookies.get(self._cookie_name, "")
        return hmac.compare_digest(cookie.encode(), self._cookie_value.encode())

    def sign_in(self, response: Response, who: str) -> None:
        is_secure = self.address.scheme == "https"
        cookies = {self._cookie_name: self._cookie_value, NAME_COOKIE: quote(who[:80])}
        for name, value in cookies.items():
            response.set_cookie(name, value, _MONTH, secure=is_secure, httponly=True, samesite="strict")

    def sign_out(self, response: Response) -> None:
        response.delete_cookie(self._cookie_name)
        response.delete_cookie(NAME_COOKIE)


class Guard:
    """This middleware refuses what is not allowed, and adds the security headers to every response."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in _HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        responder = self._refusal(Request(scope)) or self._app
        await responder(scope, receive, send_with_headers)

    def _refusal(self, http: Request) -> Response | None:
        path = http.scope["path"]
        if path.startswith(FEEDS):
            return None
        if not self._is_own_host(http):
            return PlainTextResponse("This host is not the console's. Give `noeva serve` --console-url", 403)
        if self._access.has_bearer(http):
            return None
        is_public = path == SIGN_IN or path.startswith("/static/")
        if not is_public and not self._access.has_cookie(http):
            if http.method == "GET" and "text/html" in http.headers.get("accept", ""):
                return RedirectResponse(SIGN_IN, 303)
            return PlainTextResponse("Sign in, or send the token", 401, {"WWW-Authenticate": "Bearer"})
        if http.method not in ("GET", "HEAD") and not self._is_own_origin(http):
            return PlainTextResponse("Changes are taken only from the console's own pages", 403)
        return None

    def _is_own_host(self, http: Request) -> bool:
        # Another site's name can be made to point at loopback, and is then same-origin to a browser.
        hostname = http.headers.get("host", "").lower().rsplit(":", 1)[0]
        return hostname in ("127.0.0.1", "localhost", self._access.address.hostname)

    def _is_own_origin(self, http: Request) -> bool:
        host = http.headers.get("host", "")
        address = self._access.address
        return http.headers.get("origin") in (f"http://{host}", f"{address.scheme}://{address.netloc}")
