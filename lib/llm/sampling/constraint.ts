/** Restricts which tokens one answer may have, such as to those that keep it valid under a grammar. */
export interface Constraint {
  /**
   * The tokens that may come next: bit `id % 32` of word `id >> 5`. Ids past the end are not allowed, and undefined
   * allows all. A promise holds up this answer only. The mask is read before the next call of `accept`.
   */
  allowed(): Int32Array | undefined | Promise<Int32Array | undefined>;
  /** Takes in the token that was chosen. A draft token that is rejected never gets here. */
  accept(token: number): void;
  /** Called once, however the answer ends. */
  dispose(): void;
}

/** Called when the answer starts. A promise, such as for a grammar that is being compiled, holds up no other answer. */
export type ConstraintMaker = () => Constraint | Promise<Constraint>;
