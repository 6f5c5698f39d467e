# yaml-language-server: $schema=../../policy/schema.json
# Tokens a minute for each caller of an LLM API: charge an estimate, then what the response reports.
# It reads OpenAI's, Anthropic's and Gemini's usage. ../llm has policies with callers, prices and budgets.
version: 1
refusal: {format: openai}
rules:
  - name: tokens
    match: {method: POST, path: [/v1/*, /v1beta/*]}
    key: header.authorization
    rate: 100_000/min
    count_status: 2xx # a call that fails costs nothing
    cost:
      body_bytes: 0.25
      json.max_tokens | json.max_completion_tokens | json.max_output_tokens | json.generationConfig.maxOutputTokens | 4096: 1
    cost_from_response:
      # YAML's "?" lets a key take several lines.
      ? response.json.usage.prompt_tokens | response.json.usage.input_tokens |
        response.json.response.usage.input_tokens | response.json.message.usage.input_tokens |
        response.json.usageMetadata.promptTokenCount | X-Input-Tokens
      : 1
      ? response.json.usage.completion_tokens | response.json.usage.output_tokens |
        response.json.response.usage.output_tokens |
        response.json.usageMetadata.candidatesTokenCount | X-Output-Tokens
      : 1
      # Anthropic and Gemini count these apart from the above.
      response.json.usage.cache_creation_input_tokens | response.json.message.usage.cache_creation_input_tokens: 1
      response.json.usage.cache_read_input_tokens | response.json.message.usage.cache_read_input_tokens: 1
      response.json.usageMetadata.thoughtsTokenCount: 1
      response.json.usageMetadata.toolUsePromptTokenCount: 1
  - name: streams
    match: {method: POST, path: [/v1/*, /v1beta/*]}
    key: header.authorization
    algorithm: concurrency
    max: 8
