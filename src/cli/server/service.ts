import { setDefaultHighWaterMark } from 'node:stream';
import type { Logger } from 'pino';
import { messageOf } from '../../common/errors.js';
import type { LOG_FORMAT, PROCESS } from '../config/options.js';
import { startRenewing } from '../config/renewal.js';
import type { Values } from '../config/settings.js';
import { EXIT } from '../exit.js';
import { printNotice } from '../output.js';
import { createLogger } from './log.js';
import { firstSignal, parentGone } from './signals.js';

export interface Service {
  /** The fields of the "listening" line. */
  addresses: { address: string; grpcAddress?: string; sshAddress?: string };
  /** Resolves if the service cannot go on. */
  failed?: Promise<Error>;
  stop(): Promise<void>;
}

/**
 * How long a process drains after its parent has died. It is short, because the next `up` needs its folder and port.
 */
const ORPHAN_DRAIN_MS = 1000;
/**
 * How many messages a gRPC stream buffers in each direction, for which gRPC has no option. With Node's default of 16,
 * each download that its client does not read would hold 4 MiB on the node, and as much on the coordinator.
 */
const BUFFERED_MESSAGES = 2;

/** Runs a service until it is told to stop, and ends the process. Exiting at any point is safe, as `kill -9` is. */
export async function runService(
  name: string,
  values: Values<typeof PROCESS & typeof LOG_FORMAT>,
  start: (logger: Logger) => Promise<Service>,
): Promise<never> {
  const logger = createLogger(name, values['log-level'], values['log-format']);
  const die = (error: unknown): never => {
    logger.fatal({ err: error }, messageOf(error));
    process.exit(EXIT.failed);
  };
  const cutShort = (why: string): never => {
    logger.warn(`stopping with requests still under way: ${why}`);
    process.exit(EXIT.failed);
  };
  process.on('uncaughtException', die);
  setDefaultHighWaterMark(true, BUFFERED_MESSAGES);
  startRenewing(logger);

  const orphaned = parentGone().then(() => {
    setTimeout(cutShort, ORPHAN_DRAIN_MS, 'the parent process is gone');
    return 'parent gone';
  });
  const stopRequest = Promise.race([firstSignal(['SIGTERM', 'SIGINT'], () => cutShort('signalled again')), orphaned]);

  const service = await Promise.race([start(logger), stopRequest]).catch((error: unknown) => {
    printNotice(messageOf(error));
    // A half-started service may hold handles that would keep the process alive.
    process.exit(EXIT.failed);
  });
  if (typeof service === 'string') process.exit(EXIT.done);
  void service.failed?.then(die);
  // Supervisors wait for this line, so no log level hides it.
  logger.child({}, { level: 'info' }).info(service.addresses, 'listening');

  logger.info({ cause: await stopRequest }, 'draining');
  setTimeout(cutShort, values['drain-timeout'], '--drain-timeout has passed');
  await service.stop().catch(die);
  logger.info('stopped');
  process.exit(EXIT.done);
}
