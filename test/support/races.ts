/** The stub driver's log lines for accesses that CUDA would be free to reorder, found with vector clocks. */
export function racesIn(log: string): string[] {
  // For each stream, the last line of each stream that it is ordered after.
  const clocks = new Map<string, Map<string, number>>();
  const clockOf = (stream) => clocks.get(stream) ?? clocks.set(stream, new Map()).get(stream);
  const accesses = new Map<string, { stream: string; line: number; writes: boolean }[]>();
  return log.split("\n").filter((text, line) => {
    const [, call, stream, detail] = /^(\w+) .*stream=(\d+) (\d+)$/.exec(text) ?? [];
    const clock = clockOf(stream).set(stream, line);
    if (call === "wait") {
      for (const [other, seen] of clockOf(detail)) clock.set(other, Math.max(seen, clock.get(other) ?? -1));
    }
    if (!["read", "copy", "fill", "upload"].includes(call)) return false;
    const writes = call !== "read";
    const earlier = (accesses.get(detail) ?? []).filter((access) => writes || access.writes);
    accesses.set(detail, [...(writes ? [] : (accesses.get(detail) ?? [])), { stream, line, writes }]);
    return earlier.some((access) => (clock.get(access.stream) ?? -1) < access.line);
  });
}
