/** What an answer may consist of. `prepareChat` decides it, and the grammar and the parser both follow it. */
import type { ParameterSyntax } from "./formats/format.js";
import type { FormatName } from "./formats/index.js";

export interface ReasoningTags {
  readonly open: string;
  readonly close: string;
}

export interface ReasoningPlan extends ReasoningTags {
  /** Whether the prompt ends with the opening tag. Otherwise the answer may start with it. */
  readonly isOpen: boolean;
  /** After `tokens` of reasoning, the model is made to write the `closing` ids. */
  readonly budget?: { readonly tokens: number; readonly closing: readonly number[] };
}

export interface CallPlan {
  readonly format: FormatName;
  /** The tools that may be called, by name. */
  readonly tools: ReadonlyMap<string, ParameterSyntax | undefined>;
  /** Whether calls may follow text. In an answer under a schema, what looks like one is part of a string. */
  readonly mayFollowText: boolean;
  /** Whether a grammar keeps the calls well formed, so that their pieces can be passed on as they come. */
  readonly isConstrained: boolean;
}

export interface AnswerPlan {
  readonly reasoning?: ReasoningPlan;
  readonly calls?: CallPlan;
}
