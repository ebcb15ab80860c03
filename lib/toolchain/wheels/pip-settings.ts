// pip's settings, read from its configuration files and variables, so that a machine on which pip reaches a mirror
// needs no further set-up. See https://pip.pypa.io/en/stable/topics/configuration/
import { existsSync, readFileSync } from "node:fs";
import { devNull } from "node:os";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { isWindows } from "../../base/declaration.js";
import { KernelError } from "../../base/errors.js";
import { homeFolder } from "../../base/home.js";

const PYPI = "https://pypi.org/simple";
const DEFAULT_TIMEOUT_SECONDS = 15;
/** The sections that `pip install` reads. The later one wins, whichever file it is in. */
const SECTIONS = ["global", "install"];
/** Other names that pip accepts for an option. */
const ALIASES: Record<string, string> = { "default-timeout": "timeout", "pypi-url": "index-url" };

export interface PipSettings {
  /** Folders or pages that list wheels. They are searched before the indexes. */
  readonly findLinks: readonly URL[];
  readonly indexes: readonly URL[];
  readonly proxy?: string;
  /** A file of certificate authorities. */
  readonly cert?: string;
  /** A file with a client's certificate and key. */
  readonly clientCert?: string;
  /** Hosts, with or without a port, whose certificates are not checked. */
  readonly trustedHosts: readonly string[];
  readonly timeoutMs: number;
  readonly retries?: number;
}

const CONFIGURATION_FILE = isWindows ? "pip.ini" : "pip.conf";

/** The folders of pip's configuration for the whole system and for this user. */
function configurationFolders(): Record<"system" | "user", (string | undefined)[]> {
  const { XDG_CONFIG_DIRS, XDG_CONFIG_HOME, ProgramData, APPDATA } = process.env;
  const home = homeFolder();
  const within = (parent: string | undefined, name = "pip") => parent && join(parent, name);
  if (isWindows) return { system: [within(ProgramData)], user: [within(home), within(APPDATA)] };
  return {
    system: [...(XDG_CONFIG_DIRS || "/etc/xdg").split(":").map((folder) => within(folder)), "/etc"],
    user: [within(home, ".pip"), within(XDG_CONFIG_HOME || within(home, ".config"))],
  };
}

/** From the lowest precedence to the highest. */
function configurationFiles(): string[] {
  const { PIP_CONFIG_FILE: chosen, VIRTUAL_ENV, CONDA_PREFIX } = process.env;
  if (chosen === devNull) return [];
  const { system, user } = configurationFolders();
  const folders = [...system, ...(chosen && existsSync(chosen) ? [] : user), VIRTUAL_ENV || CONDA_PREFIX];
  const files = [...folders.map((folder) => folder && join(folder, CONFIGURATION_FILE)), chosen];
  return files.filter((file): file is string => !!file && existsSync(file));
}

function optionName(key: string): string {
  const name = key.toLowerCase().replaceAll("_", "-").replace(/^--/, "");
  return Object.hasOwn(ALIASES, name) ? ALIASES[name]! : name;
}

type Entry = { section: string; name: string; value: string };

/** Python's dialect of INI: `:` may stand for `=`, a value goes on over lines that are indented further, and `#` and `;` are comments only at the start of a line. */
function parseConfiguration(text: string): Entry[] {
  const entries: Entry[] = [];
  let section = "";
  let keyIndent = Infinity;
  for (const line of text.replace(/^\uFEFF/, "").split("\n")) {
    const content = line.trim();
    if (/^($|[#;])/.test(content)) continue;
    const indent = line.search(/\S/);
    if (indent > keyIndent) {
      entries.at(-1)!.value += `\n${content}`;
      continue;
    }
    const [, header, key, value = ""] = /^(?:\[(.+)\]|([^=:]+)[=:](.*))/.exec(content) ?? [];
    section = header ?? section;
    if (key) entries.push({ section, name: optionName(key.trim()), value });
    keyIndent = key ? indent : Infinity;
  }
  return entries;
}

function readOptions(): Map<string, string> {
  const entries = configurationFiles().flatMap((file) => parseConfiguration(readFileSync(file, "utf8")));
  const variables = Object.entries(process.env)
    .filter(([name]) => name.startsWith("PIP_"))
    .map(([name, value = ""]) => ({ name: optionName(name.slice("PIP_".length)), value }));
  const all = [
    ...SECTIONS.flatMap((name) => entries.filter(({ section }) => section === name)),
    ...variables,
  ];
  return new Map(all.filter(({ value }) => value.trim()).map(({ name, value }) => [name, value.trim()]));
}

/** The value is left out, because it may hold a password. */
function invalid(name: string, expected: string): KernelError {
  const variable = `PIP_${name.toUpperCase().replaceAll("-", "_")}`;
  return new KernelError(
    "INVALID_ARGUMENT",
    `pip's ${name} (in ${variable} or ${CONFIGURATION_FILE}) must be ${expected}.`,
  );
}

const expandHome = (path: string) => path.replace(/^~(?=\/|$)/, (tilde) => homeFolder() ?? tilde);

export function readPipSettings(): PipSettings {
  const options = readOptions();
  const list = (name: string) => options.get(name)?.split(/\s+/) ?? [];
  const path = (name: string) => options.get(name) && expandHome(options.get(name)!);
  const location = (name: string, value: string) => {
    const url = value.includes("://") ? URL.parse(value) : pathToFileURL(expandHome(value));
    if (url && /^(https?|file):$/.test(url.protocol)) return url;
    throw invalid(name, "a path, or an http, https or file URL");
  };
  const locations = (name: string) => list(name).map((value) => location(name, value));
  const number = (name: string) => {
    const value = options.has(name) ? Number(options.get(name)) : undefined;
    if (value === undefined || (value >= 0 && value < 1e6)) return value;
    throw invalid(name, "a number");
  };
  const noIndex = /^(1|y|yes|t|true|on)$/i.test(options.get("no-index") ?? "");
  const proxy = options.get("proxy");
  return {
    findLinks: locations("find-links"),
    indexes: noIndex
      ? []
      : [location("index-url", options.get("index-url") ?? PYPI), ...locations("extra-index-url")],
    proxy: proxy && (proxy.includes("://") ? proxy : `http://${proxy}`),
    cert: path("cert"),
    clientCert: path("client-cert"),
    trustedHosts: list("trusted-host").map((host) => host.toLowerCase()),
    timeoutMs: (number("timeout") || DEFAULT_TIMEOUT_SECONDS) * 1000,
    retries: number("retries"),
  };
}
