import { promisify } from 'node:util';
import { type Server, ServerCredentials } from '@grpc/grpc-js';
import { messageOf } from './errors.js';
import { type Address, formatAddress, type Tls } from './network.js';

/** Server credentials that pick up a renewed certificate. Those from `createSsl` would keep the first for ever. */
class RenewedCredentials extends ServerCredentials {
  constructor({ identity, onRenewal }: Tls) {
    super({}, identity);
    onRenewal?.((renewed) => this.updateSecureContextOptions(renewed));
  }

  override _equals(other: ServerCredentials): boolean {
    return other === this;
  }
}

/** Returns the address that was really bound. */
export async function bindGrpc(server: Server, listen: Address, tls: Tls): Promise<Address> {
  const credentials = tls.identity ? new RenewedCredentials(tls) : ServerCredentials.createInsecure();
  try {
    return {
      host: listen.host,
      port: await promisify(server.bindAsync).call(server, formatAddress(listen), credentials),
    };
  } catch (error) {
    throw new Error(`cannot listen on ${formatAddress(listen)}: ${messageOf(error)}`);
  }
}
