import { Argument, type Command, Option } from 'commander';
import { parseGiven } from '../config/settings.js';
import { matching, type Parser } from '../config/values.js';
import { UsageError } from '../exit.js';
import { printJson } from '../output.js';
import type { ConnectionFlags } from './connect.js';

export interface ReadFlags extends ConnectionFlags {
  json?: boolean;
}

export interface WriteFlags extends ReadFlags {
  idempotencyKey?: string;
}

const CONNECTION = 'Connection (the token comes from COMITIA_TOKEN, COMITIA_TOKEN_FILE or comitia login):';

export function checkedOption(flags: string, help: string, parse: Parser<unknown>): Option {
  const option = new Option(flags, help);
  return option.argParser((text) => parseGiven(parse, text, option.long ?? flags));
}

export function repeatable(flags: string, help: string): Option {
  return new Option(flags, `${help} (repeatable)`).argParser((value, earlier: string[] = []) => [...earlier, value]);
}

export function repoArgument(): Argument {
  return new Argument('<repo>', "the repository's name, or id:ID").argParser((text) => {
    // An empty name would vanish from the URL, which would then name another route.
    if (text === '') throw new UsageError("the repository's name is empty");
    return text;
  });
}

function endQuietlyOnClosedPipe(): void {
  process.stdout.on('error', (error: NodeJS.ErrnoException) => {
    if (error.code !== 'EPIPE') throw error;
    // A reader such as `head` has closed the pipe. Exiting on the next turn lets a failure set its exit status first.
    setImmediate(() => process.exit());
  });
}

export function readCommand(parent: Command, name: string, description: string): Command {
  return parent
    .command(name)
    .description(description)
    .option('--json', "print the API's answer, errors included")
    .addOption(
      new Option('--url <url>', 'the coordinator, or several with commas (COMITIA_URL)')
        .conflicts('dir')
        .helpGroup(CONNECTION),
    )
    .addOption(new Option('--dir <path>', 'the folder of a running comitia up (COMITIA_DIR)').helpGroup(CONNECTION))
    .addOption(new Option('--tls-ca <file>', 'certificates to trust (COMITIA_TLS_CA)').helpGroup(CONNECTION))
    .hook('preAction', endQuietlyOnClosedPipe);
}

export function writeCommand(parent: Command, name: string, description: string): Command {
  return readCommand(parent, name, description).addOption(
    checkedOption(
      '--idempotency-key <key>',
      'apply the write once, however often it is sent with this key',
      matching(/^[ -~]+$/, 'printable ASCII characters'),
    ),
  );
}

/** Prints the API's body under `--json`, and otherwise lets `forPeople` print it. */
export function show<T>({ json }: ReadFlags, body: T, forPeople: (body: T) => void): void {
  if (json) printJson(body);
  else forPeople(body);
}
