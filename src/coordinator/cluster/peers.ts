import type { Logger } from 'pino';
import type { CoordinatorView } from '../../api/cluster.js';
import { abortable, ignore } from '../../common/async.js';
import { ComitiaError, messageOf } from '../../common/errors.js';
import { VERSION } from '../../common/version.js';
import { Channel, type Handlers, serving } from '../../rpc/channel.js';
import type { Wire } from '../../rpc/tunnel.js';
import { PROTOCOL_VERSION } from '../../rpc/wire.js';
import type { Store } from '../../store/store.js';
import type { PeerCalls, PeerChannel } from './peer-contract.js';
import { DEAD_MS, Pulse, TICK_MS } from './pulse.js';

/** A coordinator is considered dead if it cannot reach the store for this many of our own heartbeats. */
const STORELESS_HEARTBEATS = 2;

export interface PeerDeps {
  store: Store;
  logger: Logger;
  readonly draining: boolean;
}

export interface PeerEvents {
  /** Returns the handlers that this coordinator serves on a connection. */
  handlers(channel: () => PeerChannel): Handlers<PeerCalls>;
  /** Called when another coordinator has gone. It may have left replicas in the middle of a round or of a move. */
  lost(): void;
}

interface Link {
  channel?: PeerChannel;
  wire?: Wire;
  pulse?: Pulse;
  /** How many heartbeats ago the unanswered `pingStore` call was sent. Undefined if no such call is waiting. */
  storelessFor?: number;
  dialling?: Promise<void>;
  wasTried: boolean;
}

/**
 * The connections to the other coordinators. Knowing whether a coordinator is alive matters only for speed, because
 * taking over from it is always safe.
 */
export class Peers {
  /** The address at which other coordinators reach this one. Null until it listens, or if the store is not shared. */
  address: string | null = null;
  readonly #links = new Map<string, Link>();
  readonly #hangUps = new Set<() => void>();
  #closed = false;

  constructor(
    readonly deps: PeerDeps,
    readonly dial: (address: string, signal: AbortSignal) => Promise<Wire>,
    readonly events: PeerEvents,
  ) {}

  /** The addresses of the other coordinators that answer. */
  get live(): string[] {
    return [...this.#links.keys()].filter((address) => this.channelTo(address));
  }

  describe(): CoordinatorView {
    return { address: this.address, self: true, version: VERSION, protocol: PROTOCOL_VERSION };
  }

  /** Describes this coordinator, and every other coordinator that answers. */
  async describeAll(): Promise<CoordinatorView[]> {
    const asked = this.live.sort().map((address) => this.channelTo(address)?.call('describe', {}).catch(ignore));
    return [this.describe(), ...(await Promise.all(asked)).flatMap((other) => other ?? [])];
  }

  /** False for a coordinator that has stopped cleanly or has been removed, from the next heartbeat on. */
  isListed(address: string): boolean {
    return this.#links.has(address);
  }

  channelTo(address: string): PeerChannel | undefined {
    const channel = this.#links.get(address)?.channel;
    return channel?.failure ? undefined : channel;
  }

  /** Whether another coordinator answers. It waits for a connection only on the first attempt to reach the address. */
  async isLive(address: string): Promise<boolean> {
    if (address === this.address) return false;
    const link = this.#connect(address);
    if (!link.wasTried) await link.dialling;
    return this.channelTo(address) !== undefined && !link.pulse?.isSilent;
  }

  /** Waits for another coordinator's answer. Returns undefined if the call fails, or the coordinator falls silent. */
  answerFrom<T>(address: string, answer: Promise<T>): Promise<T | undefined> {
    const answered = answer.catch(() => undefined);
    return this.#links.get(address)?.pulse?.unlessSilent(answered) ?? answered;
  }

  /** Records in the store that this coordinator is running, and connects to the others that have done the same. */
  async heartbeat(): Promise<void> {
    if (this.address === null || this.deps.draining) return;
    const others = (await this.deps.store.members.heartbeat(this.address)).filter((at) => at !== this.address);
    for (const address of others) this.#checkStore(this.#connect(address));
    for (const [address, { dialling }] of this.#links) {
      if (!others.includes(address) && !dialling && !this.channelTo(address)) this.#links.delete(address);
    }
  }

  /** Serves a connection, whichever end has opened it. */
  serve(wire: Wire, onClose: () => void = ignore, pulse = new Pulse()): PeerChannel {
    const handlers: Handlers<PeerCalls> = this.events.handlers(() => channel);
    const channel: PeerChannel = new Channel((frames) => wire.send(frames), serving(handlers));
    const timer = setInterval(() => {
      pulse.tick();
      if (pulse.isDead) hangUp();
      else wire.send([]);
    }, TICK_MS);
    const hangUp = (): void => {
      if (!this.#hangUps.delete(hangUp)) return;
      clearInterval(timer);
      channel.close(
        new ComitiaError('unavailable', 'the other coordinator does not answer', { reason: 'unreachable' }),
      );
      wire.close();
      onClose();
    };
    this.#hangUps.add(hangUp);
    wire.listen((frames) => {
      pulse.heard();
      channel.receive(frames);
    }, hangUp);
    if (this.#closed) hangUp();
    return channel;
  }

  close(): void {
    this.#closed = true;
    for (const hangUp of this.#hangUps) hangUp();
  }

  /**
   * Disconnects from a coordinator that cannot reach the store. Otherwise it would hold the writes that are forwarded
   * to it until its queries time out.
   */
  #checkStore(link: Link): void {
    if (link.storelessFor !== undefined) {
      if (++link.storelessFor >= STORELESS_HEARTBEATS) link.wire?.close();
    } else if (link.channel) {
      const answered = (): void => {
        link.storelessFor = undefined;
      };
      link.storelessFor = 0;
      link.channel.call('pingStore', null).then(answered, answered);
    }
  }

  #connect(address: string): Link {
    const link = this.#links.get(address) ?? { wasTried: false };
    this.#links.set(address, link);
    if (!this.channelTo(address) && !this.#closed) link.dialling ??= this.#dial(address, link);
    return link;
  }

  async #dial(address: string, link: Link): Promise<void> {
    const { logger } = this.deps;
    const timeout = new AbortController();
    const timer = setTimeout(() => timeout.abort(new Error('it does not answer')), DEAD_MS);
    try {
      const wire = await abortable(this.dial(address, timeout.signal), timeout.signal);
      link.wire = wire;
      link.pulse = new Pulse();
      link.channel = this.serve(wire, () => this.events.lost(), link.pulse);
    } catch (error) {
      const level = link.wasTried ? 'debug' : 'warn';
      logger[level]({ coordinator: address, why: messageOf(error) }, 'cannot reach another coordinator');
    } finally {
      clearTimeout(timer);
      link.dialling = undefined;
      link.wasTried = true;
    }
  }
}
