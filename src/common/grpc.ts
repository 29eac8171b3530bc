import { promisify } from 'node:util';
import { type Server, ServerCredentials } from '@grpc/grpc-js';
import { messageOf } from './errors.js';
import { type Address, formatAddress, type Tls } from './network.js';

/** Returns the address that was really bound. */
export async function bindGrpc(server: Server, listen: Address, { identity }: Tls): Promise<Address> {
  const credentials = identity
    ? ServerCredentials.createSsl(null, [{ cert_chain: identity.cert, private_key: identity.key }])
    : ServerCredentials.createInsecure();
  try {
    return {
      host: listen.host,
      port: await promisify(server.bindAsync).call(server, formatAddress(listen), credentials),
    };
  } catch (error) {
    throw new Error(`cannot listen on ${formatAddress(listen)}: ${messageOf(error)}`);
  }
}
