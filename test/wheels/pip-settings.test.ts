import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { afterEach, expect, it, vi } from "vitest";
import { readPipSettings } from "../../lib/toolchain/wheels/pip-settings.js";
import { scratchFolder } from "../support/hub/index.js";
import { ISOLATED } from "./package-index.js";

afterEach(() => vi.unstubAllEnvs());

/** What pip itself makes of the settings, with no request. */
const ASK_PIP = `
import json
from pip._internal.commands import create_command
o, _ = create_command("install").parse_args([])
print(json.dumps([[o.index_url, *o.extra_index_urls], o.trusted_hosts, o.timeout * 1000, o.retries]))`;
const python = execFileSync("python3", ["-c", "import sys; print(sys.executable)"], {
  encoding: "utf8",
}).trim();

const index = (name: string) => `http://127.0.0.1:1/${name}`;
const naming = (name: string, section = "global") =>
  `[${section}]\nindex-url = ${index(name)}\nretries = 2\n`;

async function configure(files: Record<string, string>, variables: (home: string) => object = () => ({})) {
  const home = await scratchFolder(files);
  const places = { HOME: home, XDG_CONFIG_DIRS: join(home, "system"), PIP_CONFIG_FILE: undefined };
  const unset = { XDG_CONFIG_HOME: undefined, VIRTUAL_ENV: undefined, CONDA_PREFIX: undefined };
  for (const [name, value] of Object.entries({ ...ISOLATED, ...places, ...unset, ...variables(home) }))
    vi.stubEnv(name, value);
}

it.each<[string, Record<string, string>, ((home: string) => object)?]>([
  ["the user's file over the system's", { "system/pip/pip.conf": naming("a"), ".pip/pip.conf": naming("b") }],
  ["the newer of the user's files", { ".pip/pip.conf": naming("a"), ".config/pip/pip.conf": naming("b") }],
  [
    "[install] over a later [global]",
    { "system/pip/pip.conf": naming("a", "install"), ".pip/pip.conf": naming("b") + naming("c", "download") },
  ],
  [
    "variables over files",
    { ".pip/pip.conf": naming("a") },
    () => ({ PIP_INDEX_URL: index("b"), PIP_DEFAULT_TIMEOUT: "2.5", PIP_RETRIES: "" }),
  ],
  [
    "PIP_CONFIG_FILE in place of the user's",
    { ".pip/pip.conf": "[global]\ntimeout = 1", "chosen.ini": naming("a") },
    (home) => ({ PIP_CONFIG_FILE: join(home, "chosen.ini") }),
  ],
  [
    "lists, comments, colons and Windows line ends",
    {
      ".pip/pip.conf": [
        "; a comment",
        "[global]",
        `  Index_URL: ${index("a;b")}`,
        "  extra-index-url =",
        `      ${index("c")}`,
        `      # ${index("d")}`,
        "",
        `      ${index("e")} ${index("f")}`,
        "  trusted-host = one two:8080",
        "  retries=0",
      ].join("\r\n"),
    },
  ],
])("agrees with pip on %s", async (_, files, variables) => {
  await configure(files, variables);
  const { indexes, trustedHosts, timeoutMs, retries } = readPipSettings();
  const expected = JSON.parse(execFileSync(python, ["-c", ASK_PIP], { encoding: "utf8" }));
  expect([indexes.map(String), trustedHosts, timeoutMs, retries]).toEqual(expected);
});

it("names a malformed setting, and does not show its value", async () => {
  await configure({}, () => ({ PIP_INDEX_URL: "https://me:secret@[" }));
  expect(readPipSettings).toThrow(
    /^pip's index-url \(in PIP_INDEX_URL or pip.conf\) must be a path, or an http, https or file URL.$/,
  );
});
