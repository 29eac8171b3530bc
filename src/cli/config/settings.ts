import { type Command, Option } from 'commander';
import { messageOf } from '../../common/errors.js';
import { UsageError } from '../exit.js';
import type { Parser } from './values.js';

/** One option, which a flag, a variable or a key of the configuration file may set. */
export interface Setting<T = unknown> {
  /** The flag's argument in the help. A switch has none. */
  argument?: string;
  help: string;
  parse: Parser<T>;
  default?: string;
  required?: true;
  repeatable?: true;
  /** The value is a path. In a configuration file, it is relative to that file. */
  path?: true;
  /** The value may hold a password. Its variable has a `_FILE` form too, and messages do not quote the value. */
  sensitive?: true;
}

/** Settings by the name of their flag, without the leading dashes. */
export type Settings = Record<string, Setting>;

export type Values<S extends Settings> = {
  [K in keyof S]: S[K] extends { repeatable: true }
    ? ReturnType<S[K]['parse']>[]
    : S[K] extends { default: string } | { required: true }
      ? ReturnType<S[K]['parse']>
      : ReturnType<S[K]['parse']> | undefined;
};

export interface Configuration<S extends Settings> {
  values: Values<S>;
  /** The flags that give another process the same values for `settings`. */
  flagsFor(settings: Settings): string[];
}

export interface Given {
  texts: string[];
  origin: string;
}

export function variableOf(key: string): string {
  return `COMITIA_${key.toUpperCase().replaceAll('-', '_')}`;
}

export function addSettings(command: Command, settings: Settings): Command {
  command.option('--config <file>', 'TOML file with any of these options as keys');
  for (const [key, { argument, help, required, repeatable, default: fallback }] of Object.entries(settings)) {
    // Commander gets no default, or a flag that was left out would beat the variable and the file.
    const note = required ? ' (required)' : argument && fallback ? ` (default: ${fallback})` : '';
    const option = new Option(argument ? `--${key} <${argument}>` : `--${key}`, help + note);
    if (repeatable) option.argParser((text, earlier: string[] = []) => [...earlier, text]);
    command.addOption(option);
  }
  return command;
}

export function parseGiven<T>(parse: Parser<T>, text: string, origin: string, sensitive = false): T {
  try {
    return parse(text.trim());
  } catch (error) {
    const quoted = sensitive || text.includes('@') ? '' : ` is ${JSON.stringify(text)}`;
    throw new UsageError(`${origin}${quoted}: ${messageOf(error)}`);
  }
}
