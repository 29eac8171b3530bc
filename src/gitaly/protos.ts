import { fileURLToPath } from 'node:url';
import { loadSync, type MessageTypeDefinition, type Options, type ServiceDefinition } from '@grpc/proto-loader';
import { protoPath as healthProto } from 'grpc-health-check';

const OPTIONS: Options = {
  includeDirs: [fileURLToPath(new URL('../../proto', import.meta.url))],
  // Reflection shows these names to clients.
  keepCase: true,
  enums: String,
  defaults: true,
};

const FILES = ['errors', 'ref', 'repository', 'server', 'smarthttp', 'ssh'].map((name) => `gitaly/${name}.proto`);

/** All that is served, and so all that reflection describes. */
export const SERVED = loadSync([...FILES, healthProto], OPTIONS);

const MESSAGES = { ...SERVED, ...loadSync('google/rpc/status.proto', OPTIONS) };

export function serviceDefinition(name: string): ServiceDefinition {
  return SERVED[name] as ServiceDefinition;
}

export function encodeMessage(type: string, message: object): Buffer {
  return (MESSAGES[type] as MessageTypeDefinition<object, object>).serialize(message);
}
