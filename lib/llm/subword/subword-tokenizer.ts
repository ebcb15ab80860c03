/**
 * The WordPiece and Unigram tokenizers of encoder models, from tokenizer.json, with the ids of the Rust `tokenizers`.
 * The JavaScript library is not used for them: it takes longer than the model does, and only approximates
 * SentencePiece's normalizer.
 */
import * as v from "valibot";
import { checkShape } from "../../base/document.js";
import { KernelError } from "../../base/errors.js";
import { AddedTokenSchema, addedTokenFinder } from "./added-tokens.js";
import { unigram, UnigramSchema, wordPiece, WordPieceSchema } from "./models.js";
import { lowerCase, normalizerOf, NormalizerSchema, preTokenizerOf, PreTokenizerSchema } from "./steps.js";

const NamedId = v.tuple([v.string(), v.number()]);
const PostProcessorSchema = v.variant("type", [
  v.object({ type: v.picklist(["BertProcessing", "RobertaProcessing"]), cls: NamedId, sep: NamedId }),
  v.object({
    type: v.literal("TemplateProcessing"),
    single: v.array(v.object({ SpecialToken: v.optional(v.object({ id: v.string() })) })),
    special_tokens: v.record(v.string(), v.object({ ids: v.array(v.number()) })),
  }),
]);

const DefinitionSchema = v.object({
  added_tokens: v.array(AddedTokenSchema),
  normalizer: v.nullish(NormalizerSchema),
  pre_tokenizer: v.nullish(PreTokenizerSchema),
  post_processor: v.nullish(PostProcessorSchema),
  model: v.looseObject({ type: v.optional(v.picklist(["WordPiece", "Unigram"])) }),
});

/** The ids that go before a text's, and after. */
function frameOf(
  processor: v.InferOutput<typeof PostProcessorSchema> | null | undefined,
): [number[], number[]] {
  if (!processor) return [[], []];
  if (processor.type !== "TemplateProcessing") return [[processor.cls[1]], [processor.sep[1]]];
  const ids = processor.single.map(
    ({ SpecialToken }) => SpecialToken && processor.special_tokens[SpecialToken.id]?.ids,
  );
  const text = ids.indexOf(undefined);
  if (text < 0 || text !== ids.lastIndexOf(undefined))
    throw new KernelError(
      "INVALID_FILE",
      "The tokenizer's template must hold the text once, and only known tokens.",
    );
  return [ids.slice(0, text).flat() as number[], ids.slice(text + 1).flat() as number[]];
}

/** Gives a text's ids with the special tokens around them. Its end is cut off to keep the total within `limit`. */
export type Tokenize = (text: string, limit?: number) => number[];

/** `source` names the file in errors. With `lowersFirst`, texts are put in lower case before they are normalized. */
export function subwordTokenizer(json: unknown, source: string, lowersFirst = false): Tokenize {
  const definition = checkShape(json, DefinitionSchema, source, "UNSUPPORTED_MODEL");
  const { model, normalizer, pre_tokenizer, added_tokens } = definition;
  const encodeWord = Array.isArray(model.vocab)
    ? unigram(checkShape(model, UnigramSchema, source, "UNSUPPORTED_MODEL"))
    : wordPiece(checkShape(model, WordPieceSchema, source, "UNSUPPORTED_MODEL"));
  const normalizeAsIs = normalizer ? normalizerOf(normalizer) : (text: string) => text;
  const normalize = lowersFirst ? (text: string) => normalizeAsIs(lowerCase(text)) : normalizeAsIs;
  const split = pre_tokenizer ? preTokenizerOf(pre_tokenizer) : (text: string) => [text];
  const [opening, closing] = frameOf(definition.post_processor);
  const findRaw = addedTokenFinder(added_tokens.filter((token) => !token.normalized));
  const findNormalized = addedTokenFinder(
    added_tokens.flatMap((token) =>
      token.normalized ? { ...token, content: normalize(token.content) } : [],
    ),
  );

  return (text, limit = Infinity) => {
    const ids = opening.slice();
    const room = Math.max(limit - closing.length, opening.length);
    for (const section of findRaw(text)) {
      if (ids.length >= room) break;
      for (const part of typeof section === "string" ? findNormalized(normalize(section)) : [section]) {
        if (typeof part === "number") ids.push(part);
        else for (const word of split(part)) if (ids.length < room) encodeWord(word, ids);
      }
    }
    if (ids.length > room) ids.length = room;
    ids.push(...closing);
    return ids;
  };
}
