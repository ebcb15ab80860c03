import { Command, CommanderError } from "commander";
import { type ErrorCode, KernelError } from "../base/errors.js";
import { readPackageManifest } from "../base/declaration.js";
import { printable } from "./common/output.js";

/** A command's file: its default export adds the description, arguments, options and action. */
export type CommandLoader = () => Promise<{ default: (command: Command) => unknown }>;

const EXIT_FAILURE = 1;
const EXIT_USAGE = 2;

const printJsonError = (code: ErrorCode, message: string) =>
  console.log(JSON.stringify({ error: { code, message } }, null, 2));

function reportFailure(error: unknown, json: boolean): number {
  // commander has already printed its message. It also throws after --help, with the exit code 0.
  if (error instanceof CommanderError) {
    if (error.exitCode === 0) return 0;
    // It stops at the first bad argument, so it may not have reached --json.
    if (process.argv.includes("--json"))
      printJsonError("INVALID_ARGUMENT", error.message.replace(/^error: /, ""));
    return EXIT_USAGE;
  }
  if (!(error instanceof KernelError)) throw error;
  if (json) printJsonError(error.code, error.message);
  console.error(`error: ${printable(error.message)} [${error.code}]`);
  return error.code === "INVALID_ARGUMENT" ? EXIT_USAGE : EXIT_FAILURE;
}

export async function runCli(commands: Record<string, CommandLoader>): Promise<void> {
  const { version, description } = readPackageManifest();
  const program = new Command("node-kernels")
    .description(description)
    .version(version)
    // Leaves --version to the commands, where it means a kernel's version.
    .enablePositionalOptions()
    .showHelpAfterError("Run with --help for usage.")
    .exitOverride();

  const all = Object.entries(commands);
  const named = all.filter(([name]) => name === process.argv[2]);
  for (const [name, load] of named.length > 0 ? named : all) {
    const command = program.command(name);
    (await load()).default(command);
    if (!command.options.some(({ long }) => long === "--json"))
      command.option("--json", "print the result as JSON");
  }

  process.stdout.on("error", (error: NodeJS.ErrnoException) => {
    // A reader such as `head` may close the pipe early.
    if (error.code === "EPIPE") process.exit();
    process.exit(
      reportFailure(new KernelError("IO_ERROR", `Cannot write to stdout: ${error.message}`), false),
    );
  });
  try {
    await program.parseAsync();
  } catch (error) {
    const json = program.commands.some((command) => command.opts().json === true);
    process.exitCode = reportFailure(error, json);
  }
}
