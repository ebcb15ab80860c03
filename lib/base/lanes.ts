/** Reads under way at once while weights are loaded. */
export const LANES = 3;

/**
 * Runs tasks in order, a few at a time, and tells each which lane it has. Every lane stops before an error goes up,
 * since the caller then closes the files and frees the memory that they use.
 */
export async function inLanes(tasks: readonly ((lane: number) => Promise<void>)[]): Promise<void> {
  const failures: unknown[] = [];
  let next = 0;
  const work = async (lane: number) => {
    while (next < tasks.length && failures.length === 0)
      await tasks[next++]!(lane).catch((error) => failures.push(error));
  };
  await Promise.all(Array.from({ length: LANES }, (_, lane) => work(lane)));
  if (failures.length > 0) throw failures[0];
}
