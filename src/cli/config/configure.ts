import { dirname, resolve } from 'node:path';
import { Option } from 'commander';
import { parsePostgresUrl } from '../../database/postgres/url.js';
import { UsageError } from '../exit.js';
import { findSecret } from './secrets.js';
import {
  type Configuration,
  type Given,
  parseGiven,
  type Setting,
  type Settings,
  type Values,
  variableOf,
} from './settings.js';
import { isUrl } from './values.js';

type Flags = Record<string, string | string[] | boolean | undefined>;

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

    let parsed = texts.map((text) => parseGiven(setting.parse, text, origin, setting.sensitive));
    if (
      setting.sensitive &&
      origin === `--${key}` &&
      texts.some((text) => isUrl(text) && parsePostgresUrl(text).hasPassword)
    ) {
      const variable = variableOf(key);
      throw new UsageError(`--${key} holds a password, which other users can see: use ${variable} or ${variable}_FILE`);
    }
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
