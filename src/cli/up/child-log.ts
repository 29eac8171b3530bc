import { appendFileSync, renameSync, statSync } from 'node:fs';
import { z } from 'zod';
import { printable } from '../output.js';

const ROTATE_BYTES = 32 * 2 ** 20;
export const WARN_LEVEL = 40;
export const FATAL_LEVEL = 60;

const logLine = z.looseObject({
  level: z.number(),
  msg: z.string().default(''),
  address: z.string().optional().catch(undefined),
  sshAddress: z.string().optional().catch(undefined),
  grpcAddress: z.string().optional().catch(undefined),
});

export type LogLine = z.infer<typeof logLine>;

/** A line that does not come from the logger is treated as fatal, since it is a refusal to start or a crash. */
export function parseLogLine(text: string): LogLine {
  try {
    return logLine.parse(JSON.parse(text));
  } catch {
    return { level: FATAL_LEVEL, msg: text.replace(/^comitia: /, '') };
  }
}

/** The message and its fields, on one line that is safe for a terminal. */
export function summarize({ level, msg, time, pid, hostname, name, err, ...fields }: LogLine): string {
  const cause = (err as { message?: unknown } | undefined)?.message;
  const details = Object.entries({ ...fields, error: cause === msg ? fields.error : (cause ?? fields.error) })
    .filter(([, value]) => value !== undefined)
    .map(([key, value]) => `${key}: ${typeof value === 'object' ? JSON.stringify(value) : value}`);
  return printable(details.length > 0 ? `${msg} (${details.join(', ')})` : msg);
}

const unwritten = new Map<string, string>();

/** Appends a line to a log file. Lines that arrive in the same tick are written together. */
export function appendLog(file: string, line: string): void {
  if (!unwritten.has(file)) queueMicrotask(() => writeOut(file));
  unwritten.set(file, `${unwritten.get(file) ?? ''}${line}\n`);
}

/** Keeps one older file, so that a cluster left running does not fill the disk. */
function writeOut(file: string): void {
  const lines = unwritten.get(file) ?? '';
  unwritten.delete(file);
  try {
    appendFileSync(file, lines, { mode: 0o600 });
    if (statSync(file).size > ROTATE_BYTES) renameSync(file, `${file}.1`);
  } catch {
    // A log that cannot be written is no reason to stop serving. Warnings still reach the terminal.
  }
}
