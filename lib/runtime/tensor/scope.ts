import { AsyncLocalStorage } from "node:async_hooks";
import { isAsyncFunction, isPromise } from "node:util/types";
import { invalidArgument, isTensor } from "../../base/arguments.js";

interface Owned {
  readonly disposed: boolean;
  dispose(): void;
}

class Scope {
  #owned: Owned[] | undefined = [];
  #compactAt = 1024;

  constructor(private readonly parent: Scope | undefined) {}

  add(tensor: Owned): void {
    if (!this.#owned) return;
    // A long loop that disposes of its own tensors must not grow the list.
    if (this.#owned.push(tensor) < this.#compactAt) return;
    this.#owned = this.#owned.filter((owned) => !owned.disposed);
    this.#compactAt = this.#owned.length * 2 + 1024;
  }

  close(result?: unknown): void {
    const owned = this.#owned ?? [];
    this.#owned = undefined;
    const returned = reachable(result);
    for (const tensor of owned) {
      if (returned.has(tensor)) this.parent?.add(tensor);
      else if (!kept.has(tensor)) tensor.dispose();
    }
  }
}

/** The objects that a value holds in arrays, maps, sets and enumerable properties, at any depth. */
function reachable(root: unknown): Set<unknown> {
  const found = new Set([root]);
  for (const value of found) {
    if (typeof value !== "object" || value === null) continue;
    if (ArrayBuffer.isView(value) || isTensor(value)) continue;
    const children = value instanceof Map || value instanceof Set ? value.values() : Object.values(value);
    for (const child of children) if (typeof child === "object") found.add(child);
  }
  return found;
}

const kept = new WeakSet<Owned>();
// Following awaits slows every promise in the process, so it is on only while an async scope is open.
const acrossAwaits = new AsyncLocalStorage<Scope | undefined>();
let openAsyncScopes = 0;
let running: Scope | undefined;

const currentScope = () => running ?? (openAsyncScopes > 0 ? acrossAwaits.getStore() : undefined);

/** Called for every new tensor. */
export function addToScope(tensor: Owned): void {
  currentScope()?.add(tensor);
}

/**
 * Runs `body`, then disposes of the tensors it made, except those that it returns (also inside arrays,
 * objects and maps) or passes to `keep`. An `async` function is followed across its awaits.
 */
export function scope<Result>(body: () => Result): Result {
  if (typeof body !== "function") throw invalidArgument("The argument of scope", "a function", body);
  const outer = running;
  const inner = (running = new Scope(currentScope()));
  const follow = isAsyncFunction(body);
  if (follow) openAsyncScopes++;
  const close = (result?: unknown) => {
    inner.close(result);
    if (follow && --openAsyncScopes === 0) acrossAwaits.disable();
  };
  const fail = (error: unknown): never => {
    close();
    throw error;
  };
  const succeed = <Value>(value: Value): Value => {
    close(value);
    return value;
  };

  let result: Result;
  try {
    result = follow ? acrossAwaits.run(inner, body) : body();
  } catch (error) {
    return fail(error);
  } finally {
    running = outer;
  }
  return isPromise(result) ? (result.then(succeed, fail) as Result) : succeed(result);
}

/** Starts work that serves many callers, so that the tensors it makes after its first await are in no caller's scope. */
export function outsideScopes<Result>(work: () => Promise<Result>): Promise<Result> {
  return openAsyncScopes > 0 ? acrossAwaits.run(undefined, work) : work();
}

/** Exempts a tensor from every scope. It lasts until it is disposed of or collected. */
export function keep<Kept extends Owned>(tensor: Kept): Kept {
  // A quantised matrix holds several tensors.
  for (const held of reachable(tensor)) if (isTensor(held)) kept.add(held as Owned);
  return tensor;
}
