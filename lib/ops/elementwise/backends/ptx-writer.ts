import type { LaneType } from "../program/program.js";

type RegisterType = LaneType | "b16" | "b32" | "u32";
export type PtxOperand = string | number;

/** Collects the body of a PTX kernel, and declares the registers that it uses. */
export class PtxWriter {
  readonly #lines: string[] = [];
  readonly #registerCounts = new Map<RegisterType, number>();
  #labelCount = 0;

  /** `sm` is the architecture to write for. */
  constructor(readonly sm: number) {}

  register(type: RegisterType): string {
    const count = this.#registerCounts.get(type) ?? 0;
    this.#registerCounts.set(type, count + 1);
    return `%${type}_${count}`;
  }

  emit(instruction: string, ...operands: PtxOperand[]): void {
    this.#lines.push(`  ${instruction} ${operands.join(", ")};`);
  }

  /** Emits an instruction whose result goes to a new register, and gives that register. */
  compute(type: RegisterType, instruction: string, ...operands: PtxOperand[]): string {
    const result = this.register(type);
    this.emit(instruction, result, ...operands);
    return result;
  }

  newLabel(): string {
    return `$L${this.#labelCount++}`;
  }

  place(label: string): string {
    this.#lines.push(`${label}:`);
    return label;
  }

  /** Emits `body` to run where the predicate `condition` holds, and `otherwise` to run where it does not. */
  when(condition: string, body: () => void, otherwise?: () => void): void {
    const [skip, end] = [this.newLabel(), this.newLabel()];
    this.emit(`@!${condition} bra`, skip);
    body();
    if (otherwise) this.emit("bra", end);
    this.place(skip);
    otherwise?.();
    this.place(end);
  }

  /** `condition` emits the test, and gives its predicate. */
  loopWhile(condition: () => string, body: () => void): void {
    const start = this.place(this.newLabel());
    this.when(condition(), () => {
      body();
      this.emit("bra", start);
    });
  }

  toString(): string {
    const declarations = [...this.#registerCounts].map(
      ([type, count]) => `  .reg .${type} %${type}_<${count}>;`,
    );
    return [...declarations, ...this.#lines].join("\n");
  }
}
