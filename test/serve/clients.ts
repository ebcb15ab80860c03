// What clients do, for the scripted model and a real one alike.
import type OpenAI from "openai";
import pMap from "p-map";
import { expect } from "vitest";

export async function all<Item>(stream: AsyncIterable<Item>) {
  const items: Item[] = [];
  for await (const item of stream) items.push(item);
  return items;
}

export const textOf = (chunks) =>
  chunks.map(({ choices: [choice] }) => choice?.delta?.content ?? choice?.text ?? "").join("");

export const health = async (url: string) => (await fetch(new URL("/health", url))).json();

/** Waits until the server holds this many requests. */
export const holds = (url: string, requests: number) =>
  expect.poll(() => health(url), { interval: 5, timeout: 20_000 }).toMatchObject({ requests });

/**
 * Sends requests `0..count` from 64 clients at once. Of every eight, one leaves as it waits, one leaves after its
 * first text, two take the answer whole, and the rest stream it. Each answer must be its own request's.
 */
export async function crowd(
  client: OpenAI,
  count: number,
  caseOf: (index: number) => { body; text: string },
) {
  const run = async (index: number) => {
    const { body, text } = caseOf(index);
    const kind = index % 8;
    if (kind === 0) {
      const leaving = client.chat.completions.create(body, { signal: AbortSignal.timeout(5) });
      return leaving.catch((error) => expect(error.message).toMatch(/aborted/));
    }
    if (kind > 5)
      return expect((await client.chat.completions.create(body)).choices[0].message.content).toBe(text);
    const stream = await client.chat.completions.create({ ...body, stream: true });
    if (kind > 1) return expect(textOf(await all(stream))).toBe(text);
    for await (const chunk of stream) return expect(text.startsWith(textOf([chunk]))).toBe(true);
  };
  await pMap(Array(count).keys(), run, { concurrency: 64 });
  await holds(client.baseURL, 0);
}
