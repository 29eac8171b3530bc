import { destination, type Logger, pino } from 'pino';
import { printable } from '../output.js';
import { parseLogLine, summarize, WARN_LEVEL } from '../up/child-log.js';

/** Lines below the warning level are buffered for this long, because each write to the log is costly. */
const BUFFER_MS = 20;
const BUFFER_CHARACTERS = 32 * 1024;

/** Logs to standard error. `auto` is `text` on a terminal, and otherwise `json`. */
export function createLogger(name: string, level: string, format: 'auto' | 'json' | 'text'): Logger {
  const stderr = destination({ dest: 2, sync: true });
  const isText = format === 'auto' ? process.stderr.isTTY : format === 'text';
  let buffered = '';
  let timer: NodeJS.Timeout | undefined;
  const flush = (): void => {
    clearTimeout(timer);
    timer = undefined;
    if (buffered !== '') stderr.write(buffered);
    buffered = '';
  };
  process.on('exit', flush);
  const stream = {
    [Symbol.for('pino.metadata')]: true,
    lastLevel: 0,
    write(line: string): void {
      buffered += isText ? asText(line) : line;
      if (stream.lastLevel >= WARN_LEVEL || buffered.length > BUFFER_CHARACTERS) flush();
      else timer ??= setTimeout(flush, BUFFER_MS);
    },
  };
  return pino({ name, level }, stream);
}

/** Formats an entry as one line, whatever its fields hold. Only the frames of a stack trace get lines of their own. */
function asText(json: string): string {
  const line = parseLogLine(json);
  const time = new Date(Number(line.time)).toISOString().slice(11, 23);
  const level = (pino.levels.labels[line.level] ?? '').toUpperCase().padEnd(5);
  const { stack = '', message = '' } = (line.err ?? {}) as Partial<Error>;
  const frames = stack.slice(stack.indexOf(message) + message.length).match(/^ {4}at .*/gm) ?? [];
  return [`${time} ${level} ${summarize(line)}`, ...frames].map((text) => `${printable(text)}\n`).join('');
}
