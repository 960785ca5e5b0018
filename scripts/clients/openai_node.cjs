// Run by `openai_node.py`. It is CommonJS so that NODE_PATH can keep the packages outside the checkout.

const assert = require("node:assert/strict");
const { test } = require("node:test");
const { OpenAI } = require("openai");
const { zodResponseFormat, zodTextFormat } = require("openai/helpers/zod");
const { z } = require("zod");

const client = new OpenAI({ maxRetries: 0 });
const greedy = { model: process.env.MODEL, temperature: 0 };
const user = (content) => [{ role: "user", content }];

const weather = {
  name: "get_temperature",
  description: "The current temperature in a city, in degrees Celsius",
  parameters: { type: "object", properties: { city: { type: "string" } }, required: ["city"] },
};

test("a completion is the same streamed and whole", async () => {
  const request = { ...greedy, prompt: "The capital of France is", max_tokens: 8 };
  let streamed = "";
  for await (const chunk of await client.completions.create({ ...request, stream: true })) {
    streamed += chunk.choices[0].text;
  }
  assert.match(streamed, /Paris/);
  assert.equal((await client.completions.create(request)).choices[0].text, streamed);
});

test("chat and responses agree, streamed and whole", async () => {
  const chat = { ...greedy, messages: user("Say hello.") };
  const text = (await client.chat.completions.create(chat)).choices[0].message.content;
  assert.match(text, /Hello/);
  assert.equal(await client.chat.completions.stream(chat).finalContent(), text);
  assert.equal((await client.responses.create({ ...greedy, input: "Say hello." })).output_text, text);
  let snapshot;
  const stream = client.responses.stream({ ...greedy, input: "Say hello." });
  stream.on("response.output_text.delta", (event) => {
    snapshot = event.snapshot;
  });
  assert.equal((await stream.finalResponse()).status, "completed");
  assert.equal(snapshot, text);
});

test("the SDK's own tool loop runs to an answer", async () => {
  const cities = [];
  const measure = ({ city }) => {
    cities.push(city);
    return { city, celsius: { Oslo: 3, Madrid: 27 }[city] };
  };
  const runner = client.chat.completions.runTools({
    ...greedy,
    stream: true,
    messages: user("How warm is it in Oslo and in Madrid right now?"),
    tools: [{ type: "function", function: { ...weather, function: measure, parse: JSON.parse } }],
  });
  assert.match(await runner.finalContent(), /3.*27/s);
  assert.deepEqual(cities, ["Oslo", "Madrid"]);
});

test("a streamed response holds a call", async () => {
  const tools = [{ type: "function", ...weather }];
  const stream = client.responses.stream({ ...greedy, input: "How warm is it in Oslo?", tools });
  const [call] = (await stream.finalResponse()).output;
  assert.deepEqual([call.name, JSON.parse(call.arguments)], [weather.name, { city: "Oslo" }]);
});

test("replies parse into a Zod type", async () => {
  const Pet = z.object({ name: z.string(), age: z.number().int() });
  const input = "My cat Miso is 4 years old. As JSON, give her name and age.";
  const response_format = zodResponseFormat(Pet, "pet");
  const completion = await client.chat.completions.parse({
    ...greedy,
    messages: user(input),
    response_format,
  });
  assert.deepEqual(completion.choices[0].message.parsed, { name: "Miso", age: 4 });
  const response = await client.responses.parse({
    ...greedy,
    input,
    text: { format: zodTextFormat(Pet, "pet") },
  });
  assert.deepEqual(response.output_parsed, { name: "Miso", age: 4 });
});

test("errors have their types", async () => {
  const complete = (fields) => client.completions.create({ ...greedy, prompt: "a", ...fields });
  const isAboutTopP = (error) => error instanceof OpenAI.BadRequestError && error.param === "top_p";
  await assert.rejects(complete({ top_p: 2 }), isAboutTopP);
  await assert.rejects(complete({ model: "other" }), OpenAI.NotFoundError);
  await assert.rejects(new OpenAI({ apiKey: "wrong" }).models.list(), OpenAI.AuthenticationError);
});
