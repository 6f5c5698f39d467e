// Makes calls with the vendors' own SDKs, on their default settings, for llm_test.go.
// Each line of input is a call, and each line of output says what came of it.
import { createInterface } from "node:readline";
import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";

const apis = {
  chat: (options) => new OpenAI({ ...options, baseURL: `${options.baseURL}/v1` }).chat.completions,
  responses: (options) => new OpenAI({ ...options, baseURL: `${options.baseURL}/v1` }).responses,
  embeddings: (options) => new OpenAI({ ...options, baseURL: `${options.baseURL}/v1` }).embeddings,
  messages: (options) => new Anthropic(options).messages,
};

const textOfReply = (reply) =>
  reply.choices?.[0].message.content ?? reply.output_text ?? reply.content?.[0].text ?? String(reply.data[0].embedding);

const textOfEvent = (event) =>
  event.choices?.[0]?.delta.content ?? event.delta?.text ?? (event.type === "response.output_text.delta" ? event.delta : "");

async function call({ api, baseURL, apiKey, params, hangUp }) {
  const result = { text: "", attempts: 0 };
  const counting = (...request) => (result.attempts++, fetch(...request));
  try {
    const reply = await apis[api]({ baseURL, apiKey, fetch: counting }).create(params);
    if (!params.stream) return { ...result, text: textOfReply(reply) };
    for await (const event of reply) {
      result.text += textOfEvent(event);
      if (hangUp && result.text) break;
    }
    return result;
  } catch (error) {
    return { ...result, error: error.constructor.name, message: error.message };
  }
}

for await (const line of createInterface({ input: process.stdin })) {
  call(JSON.parse(line)).then((result) => console.log(JSON.stringify(result)));
}
