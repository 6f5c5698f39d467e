openapi: 3.1.0
info:
  title: Headgate
  summary: The decision API and forward-auth of a rate limiter
  version: "1"
  license: {name: MIT, identifier: MIT}
servers:
  - url: http://127.0.0.1:8081
security: [{bearer: []}, {header: []}, {}]

paths:
  /v1/check:
    post:
      operationId: check
      summary: Decide a request, and charge it if it fits
      description: >-
        Give a rule and a key, or describe a request to match against the policy.
        Both forms reach the same counter.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Check"}
      responses:
        "200": {$ref: "#/components/responses/Admitted"}
        "429": {$ref: "#/components/responses/Refused"}
        "503": {$ref: "#/components/responses/Unavailable"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/CrossOrigin"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "415": {$ref: "#/components/responses/Encoded"}
        "500": {$ref: "#/components/responses/PolicyFault"}

  /v1/usage:
    post:
      operationId: usage
      summary: Read what a key has used under each rule, and charge nothing
      description: It takes what /v1/check takes, and ignores peek, wait, reserve and ttl_ms.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Check"}
      responses:
        "200":
          description: The store's figures, even for a key that is over its limit.
          content:
            application/json:
              schema:
                type: object
                required: [rules]
                properties:
                  rules: {type: array, items: {$ref: "#/components/schemas/Usage"}}
                  plan: {type: string, enum: [unknown], description: As in the answer to a peek.}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/CrossOrigin"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "500": {$ref: "#/components/responses/PolicyFault"}
        "503": {$ref: "#/components/responses/StoreDown"}

  /v1/settle:
    post:
      operationId: settle
      summary: End a reservation, freeing its slots and correcting its costs
      description: Any node on the same store can settle. Only the first call acts, so it is safe to retry.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Settle"}
      responses:
        "200":
          description: The reservation is over.
          content:
            application/json:
              schema:
                type: object
                required: [settled]
                properties:
                  settled: {type: boolean, description: "False if it was settled before or had expired, so that this call changed nothing."}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/CrossOrigin"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "503": {$ref: "#/components/responses/StoreDown"}

  /v1/renew:
    post:
      operationId: renew
      summary: Keep a reservation and its slots for longer
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Renew"}
      responses:
        "200":
          description: The reservation lives for ttl_ms from now.
          content:
            application/json:
              schema:
                type: object
                required: [ttl_ms]
                properties:
                  ttl_ms: {$ref: "#/components/schemas/Duration"}
        "410":
          description: The reservation is settled or has expired, and its slots may be somebody else's.
          content:
            application/problem+json:
              schema: {$ref: "#/components/schemas/Problem"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/CrossOrigin"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "503": {$ref: "#/components/responses/StoreDown"}

  /v1/block:
    post:
      operationId: block
      summary: Refuse a key under one rule for a time
      description: It never shortens a block.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Block"}
      responses:
        "200":
          description: The key is blocked on every node of the store.
          content:
            application/json:
              schema:
                type: object
                required: [blocked]
                properties:
                  blocked: {const: true}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/CrossOrigin"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "503": {$ref: "#/components/responses/StoreDown"}

  /v1/refresh:
    post:
      operationId: refresh
      summary: Have every node read its tables again
      description: It ignores any body, and does not wait for the loads. Calls that come close together are merged.
      responses:
        "200":
          description: The nodes have been asked.
          content:
            application/json:
              schema:
                type: object
                required: [scope, tables]
                properties:
                  scope: {enum: [fleet, local], description: "Every node on the store, or this one alone if it shares none."}
                  tables: {type: integer, description: How many this node's policy has.}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/CrossOrigin"}
        "503": {$ref: "#/components/responses/StoreDown"}

  /v1/auth:
    get:
      operationId: auth
      summary: Forward-auth for Traefik and Caddy
      description: >-
        Decides the request that the headers describe; the client's own headers come
        along unchanged. It takes any method, ignores its own query, and holds the
        answer until the request's turn in a leaky bucket. A policy's refusal can give
        any status from 300 to 599, and a body of any type.
      parameters:
        - $ref: "#/components/parameters/Method"
        - $ref: "#/components/parameters/Host"
        - $ref: "#/components/parameters/Uri"
        - $ref: "#/components/parameters/For"
        - $ref: "#/components/parameters/NoWait"
      responses:
        "200": {$ref: "#/components/responses/AuthAdmitted"}
        "409": {$ref: "#/components/responses/MayWait"}
        "429": {$ref: "#/components/responses/AuthRefused"}
        "503": {$ref: "#/components/responses/AuthRefused"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "415": {$ref: "#/components/responses/Encoded"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "500": {$ref: "#/components/responses/PolicyFault"}

  /v1/auth/nginx:
    get:
      operationId: authNginx
      summary: Forward-auth for nginx's auth_request
      description: As /v1/auth, but every refusal is a 403 with no body.
      parameters:
        - $ref: "#/components/parameters/Method"
        - $ref: "#/components/parameters/Host"
        - $ref: "#/components/parameters/Uri"
        - $ref: "#/components/parameters/For"
        - $ref: "#/components/parameters/NoWait"
      responses:
        "200": {$ref: "#/components/responses/AuthAdmitted"}
        "409": {$ref: "#/components/responses/MayWait"}
        "403": &nginxRefusal
          description: Refused. The headers of /v1/auth are sent too.
          headers:
            X-Headgate-Status:
              description: The status for the client.
              required: true
              schema: {type: integer, minimum: 300, maximum: 599}
            X-Headgate-Body:
              description: The body for the client, on one line. It is empty if the policy's refusal has an empty one.
              schema: {type: string}
            X-Headgate-Content-Type:
              description: The type of that body. It is application/problem+json unless the policy's refusal says otherwise, and absent for 302 and 303.
              schema: {type: string}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "500": {$ref: "#/components/responses/PolicyFault"}

  /v1/auth/ingress-nginx:
    get:
      operationId: authIngressNginx
      summary: Forward-auth for ingress-nginx's auth-url
      description: As /v1/auth/nginx, but it reads the headers that ingress-nginx sets. No other proxy may call it.
      parameters:
        - {name: X-Original-Method, in: header, required: true, schema: {type: string}}
        - {name: X-Original-URL, in: header, required: true, schema: {type: string}}
        - $ref: "#/components/parameters/For"
        - {name: host, in: query, schema: {type: string}, description: "nginx's $host. It replaces the host in X-Original-URL, which a client can choose."}
      responses:
        "200": {$ref: "#/components/responses/AuthAdmitted"}
        "403": *nginxRefusal
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "500": {$ref: "#/components/responses/PolicyFault"}

  /healthz:
    get:
      operationId: health
      summary: Whether the process is alive
      security: []
      responses:
        "200": {description: Alive., content: {text/plain: {}}}

  /readyz:
    get:
      operationId: readiness
      summary: Whether the node should get traffic
      description: It does not depend on the store, since the failure mode covers an outage.
      security: []
      responses:
        "200": {description: Ready., content: {text/plain: {}}}
        "503": {description: "Stopping, or a table has yet to load for the first time.", content: {text/plain: {}}}

  /metrics:
    get:
      operationId: metrics
      summary: Prometheus metrics
      security: []
      responses:
        "200": {description: The text exposition format., content: {text/plain: {}}}

  /openapi.yaml:
    get:
      operationId: openapi
      summary: This document
      security: []
      responses:
        "200": {description: OpenAPI 3.1., content: {application/yaml: {}}}

components:
  securitySchemes:
    bearer: {type: http, scheme: bearer, description: "The value of --api-token, if the server has one."}
    header: {type: apiKey, in: header, name: X-Headgate-Token, description: "The same token, for forward-auth, where Authorization is the client's."}

  parameters:
    NoWait:
      name: X-Headgate-No-Wait
      in: header
      description: With any value, a request that a leaky bucket covers gets 409 at once.
      schema: {type: string}
    Method: {name: X-Forwarded-Method, in: header, required: true, schema: {type: string}}
    Host: {name: X-Forwarded-Host, in: header, schema: {type: string}, description: "Required, unless X-Forwarded-Proto is sent and the request had no host."}
    Uri: {name: X-Forwarded-Uri, in: header, required: true, schema: {type: string}, description: The path and query as sent.}
    For: {name: X-Forwarded-For, in: header, required: true, schema: {type: string}, description: It ends with the address that connected to the proxy.}

  headers:
    RateLimit: {schema: {type: string}, description: "What is left under each enforced rule. The policy's `headers` chooses the dialects."}
    RateLimitPolicy: {schema: {type: string}, description: The quota and window of each enforced rule.}
    RetryAfter: {schema: {type: integer, minimum: 1}, description: "Seconds, rounded up. Absent if no wait will help."}

  responses:
    MayWait:
      description: The answer may be held. Nothing was charged; ask again without X-Headgate-No-Wait.
    Admitted:
      description: Admitted. Wait for delay_ms before doing the work.
      headers:
        RateLimit: {$ref: "#/components/headers/RateLimit"}
        RateLimit-Policy: {$ref: "#/components/headers/RateLimitPolicy"}
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Decision"}
    Refused:
      description: Refused by a limit.
      headers: &refusalHeaders
        RateLimit: {$ref: "#/components/headers/RateLimit"}
        RateLimit-Policy: {$ref: "#/components/headers/RateLimitPolicy"}
        Retry-After: {$ref: "#/components/headers/RetryAfter"}
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Decision"}
    Unavailable:
      description: Refused by a shedder or for want of the store. It is a problem, and no decision, if a token's keys have yet to load.
      headers: *refusalHeaders
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Decision"}
        application/problem+json:
          schema: {$ref: "#/components/schemas/Problem"}
    AuthAdmitted:
      description: Admitted, and the request's turn has come.
      headers:
        RateLimit: {$ref: "#/components/headers/RateLimit"}
        RateLimit-Policy: {$ref: "#/components/headers/RateLimitPolicy"}
    AuthRefused:
      description: Refused by a limit (429), or for want of the store (503). Relay it to the client.
      headers:
        RateLimit: {$ref: "#/components/headers/RateLimit"}
        RateLimit-Policy: {$ref: "#/components/headers/RateLimitPolicy"}
        Retry-After: {$ref: "#/components/headers/RetryAfter"}
      content: &problem
        application/problem+json:
          schema: {$ref: "#/components/schemas/Problem"}
    BadRequest: {description: "A field or header is missing, unknown or wrong; detail names it. Nothing was charged.", content: *problem}
    Unauthorized: {description: The token is missing or wrong., content: *problem}
    CrossOrigin: {description: The request came from a web page of another origin., content: *problem}
    TooLarge: {description: "The body is over 1 MiB, or the described request's is over max_body.", content: *problem}
    Encoded: {description: "A rule needs the described request's body, which is compressed or not in UTF-8.", content: *problem}
    PolicyFault: {description: More than 64 rules apply to the request., content: *problem}
    StoreDown: {description: The store did not answer. It is safe to try again., content: *problem}

  schemas:
    Text:
      description: A number or a boolean stands for its own text.
      type: [string, number, boolean]
    Texts:
      oneOf:
        - $ref: "#/components/schemas/Text"
        - {type: array, items: {$ref: "#/components/schemas/Text"}}
    Cost: {type: integer, format: int64, minimum: 0, maximum: 1000000000000000}
    Duration: {type: integer, format: int64, minimum: 1, maximum: 31622400000}

    Check:
      type: object
      additionalProperties: false
      dependentRequired: {key: [rule], ttl_ms: [reserve]}
      properties:
        rule: {type: string, description: "Apply this rule alone, whatever its match says."}
        key: {$ref: "#/components/schemas/Texts", description: A value for each attribute of the rule's key.}
        ip: {type: string, description: The client's address.}
        method: {type: string}
        host: {type: string}
        path: {type: string, description: "As sent, with any query."}
        headers: {type: object, additionalProperties: {$ref: "#/components/schemas/Texts"}}
        body: {description: "For json.PATH, form.NAME and body_bytes: the body as a string, or a JSON body as it is."}
        attrs: {type: object, additionalProperties: {$ref: "#/components/schemas/Text"}, description: The values of attr.NAME.}
        cost: {$ref: "#/components/schemas/Cost", description: "With rule, the cost. Without, the cost under each rate limit that states none. Default 1."}
        peek: {type: boolean, description: Charge nothing.}
        wait: {type: boolean, description: Hold the answer until the request's turn in a leaky bucket.}
        reserve: {type: boolean, description: "Return a reservation, and apply concurrency rules and the fleet shedder."}
        ttl_ms: {$ref: "#/components/schemas/Duration", default: 60000, description: How long the reservation lives unless renewed.}
    Settle:
      type: object
      additionalProperties: false
      required: [reservation]
      properties:
        reservation: {type: string}
        costs: {type: object, additionalProperties: {$ref: "#/components/schemas/Cost"}, description: "True costs, by rule. Other rules keep their estimates."}
        status: {type: integer, minimum: 100, maximum: 599, description: "The response's status, for rules with count_status."}
    Renew:
      type: object
      additionalProperties: false
      required: [reservation]
      properties:
        reservation: {type: string}
        ttl_ms: {$ref: "#/components/schemas/Duration", default: 60000}
    Block:
      type: object
      additionalProperties: false
      required: [rule, duration_ms]
      properties:
        rule: {type: string}
        key: {$ref: "#/components/schemas/Texts", description: Left out only for a rule that has no key.}
        duration_ms: {$ref: "#/components/schemas/Duration"}

    Answer:
      type: object
      required: [allowed, rule, limit, used, remaining, retry_after_ms, reset_after_ms, delay_ms, degraded]
      properties:
        allowed: {type: boolean}
        reason:
          description: Only on a refusal.
          type: string
          enum: [over_limit, never_fits, blocked, missing_key, overloaded, store_down, canceled, table_not_loaded]
        rule: {type: string, description: "The deciding rule or shedder, ip#block for a blocked address, or empty if none applied."}
        shadow: {type: boolean, description: "In rules: the answer is only what the rule would have done."}
        limit: {type: integer, format: int64, minimum: 0, description: "The most units that the key may have in use, or 0 if no rule had a say."}
        used: {type: integer, format: int64, minimum: 0, description: Units in use after this call. Debt and overage take it above limit.}
        overage: {type: integer, format: int64, minimum: 0, description: "Only under a soft rule: how far used is above limit."}
        unlimited: {type: boolean, description: "In rules: the key has no limit, and is counted because the rule is metered."}
        remaining: {type: integer, format: int64, minimum: 0}
        retry_after_ms: {type: integer, format: int64, minimum: 0, description: Until the same call would fit.}
        reset_after_ms: {type: integer, format: int64, minimum: 0, description: Until nothing is used.}
        delay_ms: {type: integer, format: int64, minimum: 0, description: What is left to wait for the request's turn.}
        degraded: {type: boolean, description: The failure mode answered in place of the store.}
    Decision:
      allOf:
        - $ref: "#/components/schemas/Answer"
        - type: object
          required: [rules]
          properties:
            rules: {type: array, items: {$ref: "#/components/schemas/Answer"}, description: "Each rule that applied, in the policy's order."}
            plan:
              description: Only on a peek by rule, if an override or an attribute that reads a part of the request which was not described may give the key other numbers.
              type: string
              enum: [unknown]
            refusal:
              description: Only on a refusal, if the policy has a refusal for it. The response to give the client.
              type: object
              required: [status, headers, body]
              properties:
                status: {type: integer, minimum: 300, maximum: 599}
                headers: {type: object, additionalProperties: {type: array, items: {type: string}}}
                body: {type: string}
            reservation: {type: string, description: "With reserve, when admitted. It holds the request's keys, so keep it as secret as they are."}
    Usage:
      type: object
      description: A figure that is not known is left out.
      required: [rule]
      properties:
        rule: {type: string}
        reason: {type: string, enum: [blocked, missing_key], description: "Why the rule refuses the key, whatever it has used."}
        shadow: {type: boolean}
        unlimited: {type: boolean, description: "There is no limit, and used is known only if the rule is metered."}
        limit: {type: integer, format: int64, minimum: 0}
        used: {type: integer, format: int64, minimum: 0}
        remaining: {type: integer, format: int64, minimum: 0}
        overage: {type: integer, format: int64, minimum: 0, description: Only under a soft rule.}
        window:
          description: Only for a fixed window. The end is the start of the next.
          type: object
          required: [start, end]
          properties:
            start: {type: string, format: date-time}
            end: {type: string, format: date-time}
        period_ms: {type: integer, format: int64, minimum: 1, description: "The rate's period, for a bucket or a sliding window."}
        reset_after_ms: {type: integer, format: int64, minimum: 0, description: Until nothing is used.}
    Problem:
      type: object
      required: [type, title, status, detail]
      properties:
        type: {type: string}
        title: {type: string}
        status: {type: integer}
        detail: {type: string}
        violated-policies: {type: array, items: {type: string}}
