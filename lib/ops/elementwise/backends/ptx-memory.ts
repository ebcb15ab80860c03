/** The PTX that moves a thread's elements between global memory and registers. */
import type { DTypeInfo } from "../../../runtime/tensor/dtype.js";
import { laneTypeOf } from "../program/program.js";
import { expand, narrow } from "./ptx-primitives.js";
import type { PtxWriter } from "./ptx-writer.js";

/** The type suffix of a load or store, by its size in bytes. */
const ACCESS: Record<number, string> = { 1: "u8", 2: "u16", 4: "b32", 8: "v2.b32", 16: "v4.b32" };

const braced = (words: readonly string[]) => (words.length > 1 ? `{${words.join(", ")}}` : words[0]!);

/**
 * A thread's elements of one tensor. In registers they are packed into 32-bit words as a contiguous run would be in
 * memory, so the rest of the kernel is the same whether they moved as one vector or one by one.
 */
export class Elements {
  readonly #words: string[];
  readonly #bits: number;

  /** `address` holds that of the first element, and `stride` the bytes from one to the next. */
  constructor(
    private readonly ptx: PtxWriter,
    private readonly dtype: DTypeInfo,
    readonly count: number,
    readonly address: string,
    private readonly stride: string | number,
  ) {
    this.#words = Array.from({ length: Math.ceil(this.bytes / 4) }, () => ptx.register("b32"));
    this.#bits = dtype.bytes * 8;
  }

  get bytes(): number {
    return this.count * this.dtype.bytes;
  }

  loadVector(): void {
    this.ptx.emit(`ld.global.${ACCESS[this.bytes]}`, braced(this.#words), `[${this.address}]`);
  }

  storeVector(): void {
    this.ptx.emit(`st.global.${ACCESS[this.bytes]}`, `[${this.address}]`, braced(this.#words));
  }

  /** `exists` has a predicate for each element. Those that do not exist read as zero. */
  loadEach(exists: readonly string[]): void {
    const { ptx } = this;
    const parts = exists.map((predicate, lane) => {
      const part = this.#bits < 32 ? [ptx.register("b32")] : this.#wordsOf(lane);
      for (const word of part) ptx.emit("mov.b32", word, 0);
      ptx.emit(`@${predicate} ld.global.${ACCESS[this.dtype.bytes]}`, braced(part), this.#addressOf(lane));
      return part[0]!;
    });
    if (this.#bits < 32) parts.forEach((part, lane) => this.#insert(lane, part));
  }

  storeEach(exists: readonly string[]): void {
    exists.forEach((predicate, lane) => {
      const part = this.#bits < 32 ? this.#extract(lane, "u32") : braced(this.#wordsOf(lane));
      this.ptx.emit(`@${predicate} st.global.${ACCESS[this.dtype.bytes]}`, this.#addressOf(lane), part);
    });
  }

  /** The register of one element, in the dtype's lane type. */
  unpack(lane: number): string {
    const { ptx, dtype } = this;
    const type = laneTypeOf(dtype);
    const words = braced(this.#wordsOf(lane));
    if (this.#format) return expand(ptx, this.#format, words, lane % 2 === 1);
    if (this.#bits < 32) return this.#extract(lane, dtype.name.startsWith("int") ? "s32" : "u32");
    return ptx.compute(type, dtype.name === "uint32" ? "cvt.u64.u32" : `mov.b${this.#bits}`, words);
  }

  /** The inverse of `unpack`, for all of the elements. */
  pack(values: readonly string[]): void {
    const { ptx, dtype } = this;
    const format = this.#format;
    values.forEach((value, lane) => {
      const words = braced(this.#wordsOf(lane));
      if (format && ptx.sm >= 80 && this.count > 1) {
        if (lane % 2 === 1) ptx.emit(`cvt.rn.${format}x2.f32`, words, value, values[lane - 1]!);
      } else if (this.#bits < 32) this.#insert(lane, format ? narrow(ptx, format, value) : value);
      else ptx.emit(dtype.name === "uint32" ? "cvt.u32.u64" : `mov.b${this.#bits}`, words, value);
    });
  }

  get #format(): "f16" | "bf16" | undefined {
    return this.dtype.name === "float16" ? "f16" : this.dtype.name === "bfloat16" ? "bf16" : undefined;
  }

  #wordsOf(lane: number): string[] {
    return this.#words.slice(Math.floor((lane * this.#bits) / 32), Math.ceil(((lane + 1) * this.#bits) / 32));
  }

  #addressOf(lane: number): string {
    if (typeof this.stride === "number") return `[${this.address}+${lane * this.stride}]`;
    return `[${this.ptx.compute("s64", "mad.lo.s64", this.stride, lane, this.address)}]`;
  }

  /** Sets an element of under 32 bits. A word's elements must be set in order. */
  #insert(lane: number, value: string): void {
    const word = this.#wordsOf(lane)[0]!;
    const position = (lane * this.#bits) % 32;
    if (position === 0) this.ptx.emit("mov.b32", word, value);
    else this.ptx.emit("bfi.b32", word, value, word, position, this.#bits);
  }

  #extract(lane: number, type: "s32" | "u32"): string {
    return this.ptx.compute(
      "s32",
      `bfe.${type}`,
      this.#wordsOf(lane)[0]!,
      (lane * this.#bits) % 32,
      this.#bits,
    );
  }
}
