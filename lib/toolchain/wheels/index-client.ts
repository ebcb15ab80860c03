// Reads package indexes (PEP 503) and folders of wheels, as pip's settings describe them.
import { createReadStream, existsSync, readFileSync } from "node:fs";
import { readdir, readFile, stat } from "node:fs/promises";
import { join } from "node:path";
import { unescape } from "node:querystring";
import { type ConnectionOptions, createSecureContext, rootCertificates } from "node:tls";
import { fileURLToPath, pathToFileURL } from "node:url";
import { Parser } from "htmlparser2";
import { KernelError, messageOf } from "../../base/errors.js";
import { type Classify, displayUrl } from "../../base/http-errors.js";
import { retrying } from "../../base/http-retry.js";
import { collect, exchange, type Reply } from "../../base/http-transport.js";
import type { ByteRange } from "./pin.js";
import { type PipSettings, readPipSettings } from "./pip-settings.js";

const MAX_PAGE_BYTES = 64 * 1024 * 1024;
const CA_VARIABLES = ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"];
/** pip trusts the system's certificate authorities, and Node does not. These are Debian's and Red Hat's files. */
const SYSTEM_CA_FILES = ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"];

const classify: Classify = ({ status, isTransient }) => {
  if (isTransient) return ["HUB_UNAVAILABLE", ""];
  const needsLogin = status === 401 || status === 403;
  return [
    "NO_TOOLCHAIN",
    needsLogin ? "A login goes in the index's URL: https://user:password@host/simple." : "",
  ];
};

function readCertificates({ cert, clientCert }: PipSettings): ConnectionOptions {
  const optional = [...CA_VARIABLES.map((name) => process.env[name] ?? ""), ...SYSTEM_CA_FILES];
  try {
    const files = new Set([...(cert ? [cert] : []), ...optional.filter((file) => existsSync(file))]);
    const ca = [...rootCertificates, ...Array.from(files, (file) => readFileSync(file))];
    const identity = clientCert && readFileSync(clientCert);
    return { secureContext: createSecureContext({ ca, cert: identity, key: identity }) };
  } catch (cause) {
    const message = `pip's cert and client-cert must name PEM files: ${messageOf(cause)}`;
    throw new KernelError("INVALID_ARGUMENT", message, { cause });
  }
}

function linksIn(html: string, page: URL): URL[] {
  const links: URL[] = [];
  let base = page;
  const onopentag = (tag: string, { href }: Record<string, string>) => {
    const url = href === undefined ? null : URL.parse(href, base.href);
    if (url && tag === "base") base = url;
    else if (url && tag === "a" && (/^https?:$/.test(url.protocol) || url.protocol === page.protocol))
      links.push(url);
  };
  new Parser({ onopentag }).end(html);
  return links;
}

export const fileNameOf = (url: URL) => unescape(url.pathname.split("/").at(-1)!);

export class IndexClient {
  readonly #settings = readPipSettings();
  #tls?: Record<"checked" | "unchecked", ConnectionOptions>;

  constructor(private readonly signal?: AbortSignal) {}

  /** The folders and pages that may list a project's wheels, in the order to try them. */
  listingsOf(project: string): URL[] {
    const name = project.toLowerCase().replace(/[-_.]+/g, "-");
    const pages = this.#settings.indexes.map((index) => {
      const page = new URL(index);
      page.pathname = page.pathname.replace(/\/*$/, `/${name}/`);
      return page;
    });
    return [...this.#settings.findLinks, ...pages];
  }

  /** The files that a folder holds, or that a page links to. */
  async list(listing: URL): Promise<URL[]> {
    if (listing.protocol === "file:") {
      const path = fileURLToPath(listing);
      if (!existsSync(path)) return [];
      if (!(await stat(path)).isDirectory()) return linksIn(await readFile(path, "utf8"), listing);
      const names = await readdir(path);
      const files = names.map((name) => pathToFileURL(join(path, name)));
      const page = files[names.indexOf("index.html")];
      return page ? [...files, ...(await this.list(page))] : files;
    }
    const read = async ({ url, body }: Reply) => {
      const page = await collect(body, MAX_PAGE_BYTES);
      if (page) return linksIn(page.toString(), url);
      throw new KernelError("NO_TOOLCHAIN", `${displayUrl(url)} sent over ${MAX_PAGE_BYTES} bytes.`);
    };
    return this.retrying(() => this.#get(listing, { accept: "text/html" }, read));
  }

  /** Requests a range of a file. A server that knows no ranges answers with the status 200 and the whole file. */
  async read<T>(url: URL, [start, end]: ByteRange, consume: (reply: Reply) => Promise<T>): Promise<T> {
    if (url.protocol !== "file:")
      return this.#get(url, { "accept-encoding": "identity", range: `bytes=${start}-${end - 1}` }, consume);
    const headers = new Headers({ "content-length": String(end - start) });
    const body = createReadStream(url, { start, end: end - 1, signal: this.signal });
    return consume({ url, status: 206, headers, body }).finally(() => body.destroy());
  }

  retrying<T>(attempt: () => Promise<T>, progress?: () => number): Promise<T> {
    return retrying(attempt, { progress, retries: this.#settings.retries, signal: this.signal });
  }

  #tlsFor({ host, hostname }: URL): ConnectionOptions {
    if (!this.#tls) {
      const checked = readCertificates(this.#settings);
      this.#tls = { checked, unchecked: { ...checked, rejectUnauthorized: false } };
    }
    const isTrusted = this.#settings.trustedHosts.some((each) => each === host || each === hostname);
    return isTrusted ? this.#tls.unchecked : this.#tls.checked;
  }

  /** A file on an index's own host is read with that index's login. */
  #get<T>(address: URL, headers: Record<string, string>, consume: (reply: Reply) => Promise<T>): Promise<T> {
    const { findLinks, indexes, proxy, timeoutMs } = this.#settings;
    const { origin } = address;
    const login = [address, ...indexes, ...findLinks].find((each) => each.origin === origin && each.username);
    const secret = login && Buffer.from(`${unescape(login.username)}:${unescape(login.password)}`);
    const auth = secret && { origin, header: `Basic ${secret.toString("base64")}` };
    const url = new URL(origin + address.pathname + address.search);
    const tlsFor = (url: URL) => this.#tlsFor(url);
    return exchange({ url, headers, auth, classify, proxy, tlsFor, timeoutMs, signal: this.signal }, consume);
  }
}
