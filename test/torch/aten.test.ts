import { execFileSync } from "node:child_process";
import { beforeEach, describe, expect, it } from "vitest";
import { packageRoot } from "../../lib/base/declaration.js";
import { writeSharedHeaders } from "../../scripts/build/shared-header.js";
import { scratchFolder } from "../support/hub/index.js";
import { includeDirectories } from "../support/native.js";
import { compareSteps, signatures } from "./aten-steps.js";
import {
  buildTorchFixture,
  CLASSIC_VARIANT,
  cpu,
  error,
  loadFixture,
  stableVariant,
  torchFolder,
} from "./helpers.js";

// Targets before 2.16 reach through the dispatcher what later ones call directly.
describe.each([11, 16])("ATen's operations for stable ABI 2.%i", (minor) => {
  let ours, torch;
  beforeEach(async () => {
    const library = await buildTorchFixture("aten.cc", minor);
    ours ??= (await loadFixture(stableVariant(minor), library, { signatures })).ops.step;
    torch ??= (await loadFixture(CLASSIC_VARIANT, library, { signatures })).ops.step;
  });

  it("give what libtorch gives, and fail where it fails", async () => {
    await compareSteps({ step: ours, device: "cpu" }, { step: torch, device: "cpu" });
  });

  it("name an operation that needs libtorch", () => {
    expect(() => ours(cpu([1]), "cos", [])).toThrow(
      error("KERNEL_FAILED", /aten::cos, which only libtorch has/),
    );
  });
});

it("defines each function of the stable interface as torch's headers declare it", async () => {
  const headers = ["stable/c/shim.h", "inductor/aoti_torch/generated/c_shim_aten.h"].map(
    (name) => `torch/csrc/${name}`,
  );
  const sources = ["values", "runtime", "library", "tensors", "dispatcher"].map(
    (name) => `abi/torch/stable/shim_${name}.cc`,
  );
  // With C linkage, a definition that differs from its declaration is an error, whatever its namespace.
  const input = [...headers, ...sources].map((file) => `#include "${file}"\n`).join("");
  const generated = await scratchFolder();
  writeSharedHeaders(generated);
  const folders = [
    generated,
    `${packageRoot}/binding`,
    `${packageRoot}/cuda`,
    `${torchFolder}/include`,
    ...(await includeDirectories()),
  ];
  const flags = [
    "-std=c++20",
    "-fsyntax-only",
    "-Werror",
    "-DUSE_CUDA",
    "-DNAPI_CPP_EXCEPTIONS",
    "-xc++",
    "-",
  ];
  expect(() =>
    execFileSync("c++", [...folders.map((folder) => `-I${folder}`), ...flags], { input }),
  ).not.toThrow();
});
