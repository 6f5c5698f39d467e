// A client of Headgate's decision API, for Node 18 or later. Copy it into your program.
import { setTimeout as sleep } from "node:timers/promises";

export class Headgate {
  // onFailure is the answer when Headgate gives none within timeoutMs: "allow" or "deny".
  constructor(url, { token, timeoutMs = 500, onFailure = "allow" } = {}) {
    Object.assign(this, { url, token, timeoutMs, onFailure });
  }

  // Takes the fields of POST /v1/check, and returns its answer once it is the request's turn.
  // A check is never repeated, because one that timed out may have been charged.
  async check(fields) {
    const answer = await this.#post("/v1/check", fields);
    if (answer?.allowed === undefined) {
      const allowed = this.onFailure === "allow";
      return { allowed, reason: allowed ? undefined : "unreachable", degraded: true };
    }
    if (answer.delay_ms > 0) await sleep(answer.delay_ms);
    return answer;
  }

  // Ends an answer's reservation with the true costs, by rule. Only the first settlement
  // acts, so it is safe to repeat. If none gets through, the estimate stays charged.
  async settle(answer, costs = {}) {
    for (let tries = 0; answer.reservation && tries < 3; tries++) {
      await sleep(100 * tries);
      const result = await this.#post("/v1/settle", { reservation: answer.reservation, costs });
      if (result?.settled !== undefined) return true;
    }
    return false;
  }

  // Returns nothing if Headgate did not answer. Throws if the call itself is wrong,
  // since admitting then would hide a limit that never applies.
  async #post(route, fields) {
    const request = {
      method: "POST",
      headers: { "content-type": "application/json", ...(this.token && { authorization: `Bearer ${this.token}` }) },
      body: JSON.stringify(fields),
      signal: AbortSignal.timeout(this.timeoutMs),
    };
    let status, body;
    try {
      const response = await fetch(this.url + route, request);
      status = response.status;
      body = await response.json();
    } catch (error) {
      console.warn(`headgate did not answer: ${error.message}`);
    }
    if (status >= 400 && status < 500 && status !== 429) throw new Error(`headgate: ${status} ${body?.detail ?? ""}`);
    return body;
  }
}
