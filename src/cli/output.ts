import type { ComitiaError } from '../common/errors.js';

/** Control characters, and the marks that reorder text on a terminal. */
const UNPRINTABLE = /[\p{Cc}\u2028-\u202e\u2066-\u2069]/gu;

/** Makes text that others wrote safe for a terminal. The characters in `keep` pass as they are. */
export function printable(text: string, keep = ''): string {
  return text.replace(UNPRINTABLE, (character) => {
    if (keep.includes(character)) return character;
    const code = character.charCodeAt(0).toString(16);
    return code.length <= 2 ? `\\x${code.padStart(2, '0')}` : `\\u${code}`;
  });
}

export function printLine(text = ''): void {
  process.stdout.write(`${printable(text)}\n`);
}

export function printNotice(text: string): void {
  process.stderr.write(`comitia: ${printable(text, '\n')}\n`);
}

export function printError(error: ComitiaError): void {
  printNotice(error.message);
  if (error.code === 'outcome_unknown') {
    printNotice(
      'The write may have been applied, or may still be. Repeat it only if it had an --idempotency-key, or is harmless twice.',
    );
  }
}

/** Prints a body on one line, so that the output of a command with several bodies can be read line by line. */
export function printJson(body: unknown): void {
  process.stdout.write(`${JSON.stringify(body)}\n`);
}

export type Row = readonly (string | number | null | undefined)[];

export function printTable(rows: readonly Row[], leastWidths: readonly number[] = []): void {
  const cells = rows.map((row) => row.map((cell) => printable(String(cell ?? '-'))));
  const widths = [...leastWidths];
  for (const row of cells) {
    row.forEach((cell, column) => {
      widths[column] = Math.max(widths[column] ?? 0, cell.length);
    });
  }
  const lines = cells.map((row) => row.map((cell, column) => cell.padEnd(widths[column] ?? 0)).join('  '));
  process.stdout.write(lines.map((line) => `${line.trimEnd()}\n`).join(''));
}

export function counted(count: number, one: string, many = `${one}s`): string {
  return `${count} ${count === 1 ? one : many}`;
}
