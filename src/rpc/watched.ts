import { ignore, onAbort } from '../common/async.js';
import { ComitiaError } from '../common/errors.js';
import type { Connection } from './client.js';

const CHECK_MS = 1000;
const MAX_UNANSWERED = 3;

/**
 * Fails a connection's streams once the other node sends nothing and answers no health check. It is for transfers
 * between nodes that no coordinator would cancel, since a frozen node keeps its connections open.
 */
export function watched(connection: Connection): Connection {
  return {
    call: (...args) => connection.call(...args),
    close: (why) => connection.close(why),
    async *stream(method, request, input, signal) {
      const stop = new AbortController();
      const forget = onAbort(signal, () => stop.abort(signal?.reason));
      let unanswered = 0;
      const heard = (): void => {
        unanswered = 0;
      };
      const timer = setInterval(() => {
        if (unanswered++ < MAX_UNANSWERED) connection.call('ping', {}).then(heard, ignore);
        else stop.abort(new ComitiaError('unavailable', 'it does not answer'));
      }, CHECK_MS);
      onAbort(stop.signal, () => clearInterval(timer));
      try {
        for await (const message of connection.stream(method, request, input, stop.signal)) {
          heard();
          yield message;
        }
      } finally {
        clearInterval(timer);
        forget();
      }
    },
  };
}
