import js from "@eslint/js";
import { defineConfig, globalIgnores } from "eslint/config";
import globals from "globals";
import tseslint from "typescript-eslint";

export default defineConfig(
  globalIgnores(["dist", "build", "prebuilds", ".*/"]),
  js.configs.recommended,
  tseslint.configs.recommended,
  { languageOptions: { globals: globals.node } },
  { files: ["types/*"], rules: { "@typescript-eslint/ban-ts-comment": "off" } },
  { files: ["**/*.{cjs,cts}"], rules: { "@typescript-eslint/no-require-imports": "off" } },
  {
    files: ["lib/**/*.ts", "scripts/**/*.ts", "examples/**/*.ts"],
    extends: [tseslint.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
  },
);
