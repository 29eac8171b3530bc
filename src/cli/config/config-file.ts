import { parse, TomlError } from 'smol-toml';
import { z } from 'zod';
import { UsageError } from '../exit.js';
import { ADMIN_TOKEN, CLUSTER_SECRET, GITALY_TOKEN } from './secrets.js';
import { type Given, type Settings, variableOf } from './settings.js';
import { readText } from './text-file.js';

const scalar = z.union([z.string(), z.number(), z.boolean()]).transform(String);
const texts = z.union([scalar.transform((text) => [text]), z.array(scalar)]);

function parseToml(file: string): Record<string, unknown> {
  try {
    return parse(readText(file, '--config'));
  } catch (error) {
    if (!(error instanceof TomlError)) throw error;
    // The rest of the message quotes the file, which may hold a password.
    throw new UsageError(`${file}, line ${error.line}, column ${error.column}: ${error.message.split('\n')[0]}`);
  }
}

function unknownKey(file: string, key: string, settings: Settings): UsageError {
  const secret = [CLUSTER_SECRET, ADMIN_TOKEN, GITALY_TOKEN].find((name) => variableOf(key).startsWith(name));
  const advice = secret
    ? `this secret comes from ${secret} or ${secret}_FILE`
    : `this command's keys are ${Object.keys(settings).join(', ')}`;
  return new UsageError(`${file}: unknown key ${JSON.stringify(key)}; ${advice}`);
}

/** Returns each value as the text that its flag would take, so that flags, variables and the file share one parser. */
export function readConfigFile(file: string, settings: Settings): Map<string, Given> {
  const given = new Map<string, Given>();
  for (const [written, value] of Object.entries(parseToml(file))) {
    const key = written.replaceAll('_', '-');
    if (!Object.hasOwn(settings, key)) throw unknownKey(file, written, settings);
    const origin = `${file}: ${written}`;
    if (given.has(key)) throw new UsageError(`${origin} is set twice`);
    const result = texts.safeParse(value);
    if (!result.success) {
      const expected = settings[key]?.repeatable ? 'a list of strings' : 'a string, a number or a boolean';
      throw new UsageError(`${origin} must be ${expected}; the file has no tables`);
    }
    given.set(key, { texts: result.data, origin });
  }
  return given;
}
