# yaml-language-server: $schema=../../policy/schema.json
# Budgets in front of OpenAI's API, or one like it. See docs/recipes/llm.md.
version: 1
tables:
  team: {file: teams.csv, by: bearer, column: key_sha256, hash: sha256}
  price: {file: prices.csv, by: json.model, column: model}
refusal: {format: openai}
rules:
  - name: known-callers
    except: {table.team: "*"}
    rate: 0/s
    refusal: {status: 401}
  - name: priced-routes # the vendor's key could also read files and start batches
    except: {method: POST, path: [/v1/chat/completions, /v1/responses, /v1/embeddings]}
    rate: 0/s
    refusal: {status: 404}
  - name: n-needs-include_usage # the estimate is for one choice
    match: {json.n: "*"}
    except: [{json.n: 1}, {json.stream: [false, ""]}, {json.stream_options.include_usage: true}]
    rate: 0/s
    refusal: {status: 400}
  - name: requests
    key: table.team.name
    rate: 10/s
  - name: tokens
    key: table.team.name
    algorithm: fixed_window
    rate: 10_000_000/day
    count_status: 2xx
    cost:
      body_bytes: 0.25
      json.max_tokens | json.max_completion_tokens | json.max_output_tokens | table.price.max_output: 1
    cost_from_response: response.json.usage.total_tokens | response.json.response.usage.total_tokens
  - name: spend # millionths of a dollar
    key: table.team.name
    on_missing_key: refuse
    algorithm: fixed_window
    rate: 5_000_000/month
    rate_from: table.team.budget
    count_status: 2xx
    cost:
      body_bytes: table.price.input_per_byte
      json.max_tokens | json.max_completion_tokens | json.max_output_tokens | table.price.max_output: table.price.output
    cost_from_response:
      response.json.usage.prompt_tokens | response.json.usage.input_tokens | response.json.response.usage.input_tokens: table.price.input
      response.json.usage.completion_tokens | response.json.usage.output_tokens | response.json.response.usage.output_tokens: table.price.output
