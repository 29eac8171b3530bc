import { dirname, resolve } from 'node:path';
import { type Command, Option } from 'commander';
import { messageOf } from '../../common/errors.js';
import { UsageError } from '../exit.js';
import { findSecret } from './secrets.js';
import type { Parser } from './values.js';
import { isUrl } from './values.js';

/** One option, which a flag, a variable or a key of the configuration file may set. */
export interface Setting<T = unknown> {
  /** The flag's argument in the help. A switch has none. */
  argument?: string;
  help: string;
  parse: Parser<T>;
  default?: string;
  required?: true;
  repeatable?: true;
  /** In a configuration file, it is relative to that file. */
  path?: true;
  /** It may hold a password: its variable has a `_FILE` twin, and messages don't quote it. */
  sensitive?: true;
}

/** By the flag's name, without the dashes in front. */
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

type Flags = Record<string, string | string[] | boolean | undefined>;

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

function fromFlag(key: string, flags: Flags): Given | undefined {
  const value = flags[new Option(`--${key}`).attributeName()];
  return value === undefined ? undefined : { texts: [value].flat().map(String), origin: `--${key}` };
}

function fromVariable(key: string, setting: Setting, env: NodeJS.ProcessEnv): Given | undefined {
  const variable = variableOf(key);
  if (setting.sensitive) {
    const secret = findSecret(variable, env);
    return secret && { texts: secret.lines, origin: secret.origin };
  }
  const value = env[variable]?.trim();
  if (!value) return undefined;
  return { texts: setting.repeatable ? value.split(/[\s,]+/).filter(Boolean) : [value], origin: variable };
}

function hasPassword(text: string): boolean {
  const url = URL.parse(text);
  return url !== null && (url.password !== '' || url.searchParams.has('password'));
}

export function parseGiven<T>(parse: Parser<T>, text: string, origin: string, sensitive = false): T {
  try {
    return parse(text.trim());
  } catch (error) {
    const quoted = sensitive || text.includes('@') ? '' : ` is ${JSON.stringify(text)}`;
    throw new UsageError(`${origin}${quoted}: ${messageOf(error)}`);
  }
}

/** A flag beats a variable, which beats the file. A list is replaced whole, never merged. */
export async function configure<S extends Settings>(
  settings: S,
  flags: Flags,
  env = process.env,
): Promise<Configuration<S>> {
  const file = typeof flags.config === 'string' ? flags.config : env.COMITIA_CONFIG || undefined;
  const inFile = file === undefined ? undefined : (await import('./config-file.js')).readConfigFile(file, settings);
  const values: Record<string, unknown> = {};
  const chosen = new Map<string, string[]>();

  for (const [key, setting] of Object.entries(settings)) {
    const override = fromFlag(key, flags) ?? fromVariable(key, setting, env);
    const { texts, origin } = override ?? inFile?.get(key) ?? { texts: [], origin: `--${key}` };
    if (texts.length === 0 && setting.required) {
      throw new UsageError(`--${key} is required (or ${variableOf(key)}, or the key "${key}" in a --config file)`);
    }
    if (texts.length > 1 && !setting.repeatable) throw new UsageError(`${origin} takes one value, not several`);

    if (setting.sensitive && origin === `--${key}` && texts.some(hasPassword)) {
      const variable = variableOf(key);
      throw new UsageError(`--${key} holds a password, which other users can see: use ${variable} or ${variable}_FILE`);
    }

    let parsed = texts.map((text) => parseGiven(setting.parse, text, origin, setting.sensitive));
    if (setting.path)
      parsed = parsed
        .map(String)
        .map((path) => (isUrl(path) ? path : resolve(override || !file ? '' : dirname(file), path)));
    chosen.set(key, setting.argument && !setting.path ? texts : parsed.map(String));
    if (parsed.length === 0 && setting.default !== undefined) parsed = [setting.parse(setting.default)];
    values[key] = setting.repeatable ? parsed : parsed[0];
  }

  const flagsFor = (wanted: Settings): string[] =>
    Object.entries(wanted).flatMap(([key, { argument }]) =>
      (chosen.get(key) ?? []).flatMap((text) => (argument ? `--${key}=${text}` : text === 'true' ? `--${key}` : [])),
    );
  return { values: values as Values<S>, flagsFor };
}
