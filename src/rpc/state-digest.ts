import { hash } from 'node:crypto';

/**
 * Stands for the states of many repositories. `lines` has `ID GENERATION CHECKSUM ROUND;` for each repository, in the
 * order of their IDs. The store and a node's journal both build that text in SQL.
 */
export function digestOf(lines: string): string {
  return hash('sha256', lines);
}

export function* repositoriesIn(lines: string): Generator<string> {
  for (const [, repo] of lines.matchAll(/([^ ]+) [^;]*;/g)) yield repo as string;
}

/** The IDs above `after`, up to and including `through` if that is set. At most `limit` of them count. */
export interface IdRange {
  after: string;
  through?: string;
  limit: number;
}
