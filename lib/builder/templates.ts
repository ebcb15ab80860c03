import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { Template } from "@huggingface/jinja";
import { packageRoot } from "../base/declaration.js";

export const templateDirectory = join(packageRoot, "templates");

/** Renders Jinja text, and ends the result with one newline. */
export function render(template: string, values: Record<string, unknown>): string {
  return `${new Template(template).render(values).trimEnd()}\n`;
}

export async function renderTemplate(name: string, values: Record<string, unknown>): Promise<string> {
  return render(await readFile(join(templateDirectory, `${name}.jinja`), "utf8"), values);
}
