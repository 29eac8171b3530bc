import { appendFileSync, renameSync, statSync } from 'node:fs';
import { z } from 'zod';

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

/** A line that is not the logger's is a last word: a refusal to start, or a crash. */
export function parseLogLine(text: string): LogLine {
  try {
    return logLine.parse(JSON.parse(text));
  } catch {
    return { level: FATAL_LEVEL, msg: text.replace(/^comitia: /, '') };
  }
}

/** The message and its plain fields. Stack traces stay in the file. */
export function summarize({ level, msg, time, pid, hostname, name, err, ...fields }: LogLine): string {
  const cause = (err as { message?: unknown } | undefined)?.message;
  const details = Object.entries({ ...fields, error: cause === msg ? fields.error : (cause ?? fields.error) })
    .filter(([, value]) => value !== undefined && typeof value !== 'object')
    .map(([key, value]) => `${key}: ${value}`);
  return details.length > 0 ? `${msg} (${details.join(', ')})` : msg;
}

/** Keeps one older file, so that a cluster left running does not fill the disk. */
export function appendLog(file: string, line: string): void {
  try {
    appendFileSync(file, `${line}\n`, { mode: 0o600 });
    if (statSync(file).size > ROTATE_BYTES) renameSync(file, `${file}.1`);
  } catch {
    // A log that cannot be written is no reason to stop serving. Warnings still reach the terminal.
  }
}
