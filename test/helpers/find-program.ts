import { accessSync, constants, existsSync, readdirSync, statSync } from 'node:fs';
import { delimiter, resolve } from 'node:path';

const POSTGRES = '/usr/lib/postgresql';

function isProgram(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return statSync(path).isFile();
  } catch {
    return false;
  }
}

/** The program's path, if it is on PATH. */
export function findProgram(name: string): string | undefined {
  return findPrograms(name)[0];
}

/** Every program of this name, in the order of PATH. */
export function findPrograms(name: string): string[] {
  // Debian keeps servers off a user's PATH.
  const postgres = existsSync(POSTGRES) ? readdirSync(POSTGRES).map((version) => `${POSTGRES}/${version}/bin`) : [];
  const folders = [...(process.env.PATH ?? '').split(delimiter).filter(Boolean), ...postgres, '/usr/sbin'];
  return folders.map((folder) => resolve(folder, name)).filter(isProgram);
}
