"""A client of Headgate's decision API, for Python 3.10 or later. Copy it into your program."""

import http.client
import json
import logging
import time
import urllib.error
import urllib.request
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Answer:
    allowed: bool
    reason: str | None = None
    retry_after_ms: int = 0
    degraded: bool = False
    reservation: str | None = None


@dataclass(frozen=True)
class Headgate:
    """on_failure is the answer when Headgate is silent for timeout seconds, or cannot be reached."""

    url: str
    token: str | None = None
    timeout: float = 0.5
    on_failure: Literal["allow", "deny"] = "allow"

    def check(self, **fields: Any) -> Answer:
        """Take the fields of POST /v1/check, and return its answer once it is the request's turn.

        A check is never repeated, because one that timed out may have been charged.
        """
        body = self._post("/v1/check", fields)
        if "allowed" not in body:
            allowed = self.on_failure == "allow"
            return Answer(allowed, None if allowed else "unreachable", degraded=True)
        time.sleep(body["delay_ms"] / 1000)
        return Answer(body["allowed"], body.get("reason"), body["retry_after_ms"], body["degraded"], body.get("reservation"))

    def settle(self, answer: Answer, costs: dict[str, int] | None = None) -> bool:
        """End an answer's reservation with the true costs, by rule.

        Only the first settlement acts, so it is safe to repeat. If none gets through, the estimate stays charged.
        """
        for tries in range(3 if answer.reservation else 0):
            time.sleep(0.1 * tries)
            if "settled" in self._post("/v1/settle", {"reservation": answer.reservation, "costs": costs or {}}):
                return True
        return False

    def _post(self, route: str, fields: dict[str, Any]) -> dict[str, Any]:
        """Return {} if Headgate did not answer.

        Raise if the call itself is wrong, since admitting then would hide a limit that never applies.
        """
        request = urllib.request.Request(self.url + route, json.dumps(fields).encode(), {"Content-Type": "application/json"})
        if self.token:
            request.add_header("Authorization", f"Bearer {self.token}")
        status, body = 0, {}
        try:
            try:
                response = urllib.request.urlopen(request, timeout=self.timeout)
            except urllib.error.HTTPError as refusal:
                response = refusal
            with response:
                status = response.status
                body = json.load(response)
        except (OSError, ValueError, http.client.HTTPException) as error:
            logging.warning("headgate did not answer: %s", error)
        if 400 <= status < 500 and status != 429:
            raise RuntimeError(f"headgate: {status} {body.get('detail', '')}")
        return body
