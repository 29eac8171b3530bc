import { createHmac } from 'node:crypto';
import { ServerInterceptingCall, type ServerInterceptor } from '@grpc/grpc-js';
import { ComitiaError } from '../common/errors.js';
import { isAccepted } from '../common/secrets.js';
import { toStatus } from './errors.js';

const MAX_SKEW_SECONDS = 30;

/** Why the `authorization` header is refused, if it is. */
function refusalOf(header: string, tokens: readonly string[]): ComitiaError | undefined {
  const [, version, signature = '', time = ''] = /^bearer +([^.]+)\.([^.]+)\.(\d+)$/i.exec(header) ?? [];
  if (!version) return new ComitiaError('unauthenticated', 'send "authorization: Bearer v2.SIGNATURE.TIME"');
  if (version !== 'v2') return new ComitiaError('forbidden', 'only v2 tokens are accepted');
  const signatures = tokens.map((token) => createHmac('sha256', token).update(time).digest('hex'));
  if (!isAccepted(signature.toLowerCase(), signatures)) return new ComitiaError('forbidden', 'the signature is wrong');
  if (Math.abs(Math.floor(Date.now() / 1000) - Number(time)) > MAX_SKEW_SECONDS)
    return new ComitiaError('forbidden', `the signed time is more than ${MAX_SKEW_SECONDS} s from the server's`);
  return undefined;
}

/** Refuses an unauthenticated call before any of its messages is read. Health checks and reflection need no token. */
export function authenticate(tokens: readonly string[]): ServerInterceptor {
  return ({ path }, call) =>
    new ServerInterceptingCall(call, {
      start: (listen) =>
        listen({
          onReceiveMetadata: (metadata, next) => {
            const isOpen = /^\/grpc\.(health|reflection)\./.test(path);
            const refusal = isOpen ? undefined : refusalOf(String(metadata.get('authorization')[0] ?? ''), tokens);
            if (refusal) call.sendStatus(toStatus(refusal));
            else next(metadata);
          },
        }),
    });
}
