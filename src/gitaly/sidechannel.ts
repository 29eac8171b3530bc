/** A sidechannel is a yamux stream beside the gRPC connection. It carries the bytes of one fetch. */

import { experimental, Metadata, ServerCredentials, ServerInterceptingCall, type ServerUnaryCall } from '@grpc/grpc-js';
import { onAbort, Semaphore } from '../common/async.js';
import { readBytes } from '../common/read-bytes.js';
import { malformed } from '../git/pkt-line.js';
import { invalid } from './requests.js';
import type { YamuxSession, YamuxStream } from './yamux.js';

const ID_HEADER = 'gitaly-sidechannel-id';
const GREETING = Buffer.from('sidechannel');
/** Gitaly's client resets new streams while 256 are waiting for it to accept them. */
const MAX_HANDSHAKES = 128;

export interface Sidechannel {
  /** The client's bytes, with the packet framing removed. */
  input: AsyncIterable<Buffer>;
  /** Sends bytes, and waits while the client is not keeping up. */
  send(bytes: Buffer): Promise<void>;
}

type GrpcCall = Pick<ServerUnaryCall<unknown, unknown>, 'metadata' | 'getAuthContext' | 'sendMetadata'>;
type AuthContext = ReturnType<GrpcCall['getAuthContext']> & {
  multiplexed?: { session: YamuxSession; handshakes: Semaphore };
};

/**
 * Credentials that give the calls on a multiplexed connection their yamux session and the client's address, which gRPC
 * cannot see by itself.
 */
export function credentialsFor(session: YamuxSession, peer: string): ServerCredentials {
  const context: AuthContext = { multiplexed: { session, handshakes: new Semaphore(MAX_HANDSHAKES) } };
  const overrides = { getPeer: () => peer, getAuthContext: () => context };
  return experimental.createServerCredentialsWithInterceptors(ServerCredentials.createInsecure(), [
    (_method, call) => Object.assign(new ServerInterceptingCall(call), overrides),
  ]);
}

/**
 * Opens the sidechannel that the call names, and closes it after `use`. Aborting `stop` resets the sidechannel, and a
 * reset by the client aborts `stop`. `moved` is called whenever bytes are sent or received.
 */
export async function withSidechannel(
  call: GrpcCall,
  stop: AbortController,
  moved: () => void,
  use: (channel: Sidechannel) => Promise<void>,
): Promise<void> {
  const { signal } = stop;
  const greeting = Buffer.concat([GREETING, idOf(call.metadata)]);
  const { multiplexed } = call.getAuthContext() as AuthContext;
  if (!multiplexed) throw invalid('this method needs a connection that was dialled for sidechannels');

  let stream: YamuxStream | undefined;
  const forget = onAbort(signal, () => stream?.destroy());
  try {
    const opened = await multiplexed.handshakes.run(async () => {
      signal.throwIfAborted();
      stream = multiplexed.session.open().on('error', (error) => stop.abort(error));
      stream.write(greeting);
      const answer = await readBytes(stream, 2);
      signal.throwIfAborted();
      if (answer.toString() !== 'ok') throw invalid(`the client has no sidechannel with this ${ID_HEADER}`);
      return stream;
    }, signal);
    // A client accepts each sidechannel ID only once, so a retry could only hide the first error. Sending the headers
    // keeps the client from retrying.
    call.sendMetadata(new Metadata());
    await use({
      input: payloadsOf(opened, signal, moved),
      async send(bytes) {
        await new Promise((sent) => opened.write(bytes, sent));
        if (opened.destroyed) throw signal.reason ?? opened.errored;
        moved();
      },
    });
  } finally {
    forget();
    stream?.close();
  }
}

/** If the header is repeated, the last counts. Node joins repeated headers with commas. */
function idOf(metadata: Metadata): Buffer {
  const text = metadata.get(ID_HEADER).join().split(',').at(-1)?.trim() ?? '';
  const id = /^-?\d{1,19}$/.test(text) ? BigInt(text) : undefined;
  if (id === undefined || BigInt.asIntN(64, id) !== id) throw invalid(`${ID_HEADER} must be a decimal 64-bit number`);
  const bytes = Buffer.alloc(8);
  bytes.writeBigInt64BE(id);
  return bytes;
}

/**
 * Yields the payloads of the client's packets. Only a flush packet ends the input; a stream that closes earlier is an
 * error.
 */
async function* payloadsOf(stream: YamuxStream, signal: AbortSignal, moved: () => void): AsyncGenerator<Buffer> {
  const read = async (size: number): Promise<Buffer> => {
    const bytes = await readBytes(stream, size);
    signal.throwIfAborted();
    if (bytes.length < size) throw invalid('the sidechannel was closed before its flush packet');
    moved();
    return bytes;
  };
  for (;;) {
    const prefix = (await read(4)).toString('latin1');
    const length = /^[0-9a-f]{4}$/i.test(prefix) ? Number.parseInt(prefix, 16) : Number.NaN;
    if (length === 0) return;
    if (!(length >= 4)) throw malformed(`${JSON.stringify(prefix)} is not the length of a sidechannel packet`);
    if (length > 4) yield await read(length - 4);
  }
}
