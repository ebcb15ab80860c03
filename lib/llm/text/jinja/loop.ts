/** The `loop` variable of a `for` statement. */
import { Attributes, table, type Value } from "./values.js";

/** Gives each wanted item with its `loop`. Items are tested no sooner than needed, since the body may change the test. */
export function* loopOver(
  source: Iterable<Value>,
  isWanted: (item: Value) => boolean,
): Generator<[Value, Attributes]> {
  const iterator = source[Symbol.iterator]();
  const items: Value[] = [];
  /** Reads ahead until there are `count` items or no more, and says how many there are. */
  const readAhead = (count = Infinity) => {
    for (let next; items.length < count && !(next = iterator.next()).done;)
      if (isWanted(next.value)) items.push(next.value);
    return items.length;
  };
  let index = 0;
  const hasNext = () => readAhead(index + 2) > index + 1;
  const attributes = table<() => Value>({
    index: () => BigInt(index + 1),
    index0: () => BigInt(index),
    revindex: () => BigInt(readAhead() - index),
    revindex0: () => BigInt(readAhead() - index - 1),
    length: () => BigInt(readAhead()),
    first: () => index === 0,
    last: () => !hasNext(),
    previtem: () => items[index - 1],
    nextitem: () => (hasNext() ? items[index + 1] : undefined),
    depth: () => 1n,
    depth0: () => 0n,
    cycle: () => (values) => values[index % values.length],
  });
  const loop = new Attributes((name) => attributes.get(name)?.());
  for (; readAhead(index + 1) > index; index++) yield [items[index], loop];
}
