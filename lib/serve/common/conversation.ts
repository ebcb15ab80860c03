import type { Message, ToolCall } from "../../llm/index.js";

interface Turn extends Message {
  content: string;
  tool_calls?: ToolCall[];
}

/**
 * Builds a chat's messages from the blocks of the Responses and Messages APIs. Those send an assistant's reasoning, text
 * and calls one after the other, where a chat template takes them as one message.
 */
export class Conversation {
  readonly messages: Turn[] = [];

  addText(role: string, content: string): void {
    if (role === "assistant") this.#assistant().content += content;
    else this.messages.push({ role, content });
  }

  addReasoning(text: string): void {
    if (!text) return;
    const turn = this.#assistant();
    turn.reasoning_content = (turn.reasoning_content ?? "") + text;
  }

  addCall(id: string, call: ToolCall["function"]): void {
    (this.#assistant().tool_calls ??= []).push({ id, type: "function", function: call });
  }

  addResult(id: string, content: string): void {
    this.messages.push({ role: "tool", tool_call_id: id, content });
  }

  #assistant(): Turn {
    if (this.messages.at(-1)?.role !== "assistant") this.messages.push({ role: "assistant", content: "" });
    return this.messages.at(-1)!;
  }
}
