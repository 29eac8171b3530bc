import { fileURLToPath } from 'node:url';
import { loadSync, type MessageTypeDefinition, type Options, type ServiceDefinition } from '@grpc/proto-loader';
import { protoPath as healthProto } from 'grpc-health-check';

const OPTIONS: Options = {
  includeDirs: [fileURLToPath(new URL('../../proto', import.meta.url))],
  // Field names keep their spelling from the .proto files, because reflection shows them to clients.
  keepCase: true,
  enums: String,
  defaults: true,
};

const FILES = ['errors', 'ref', 'repository', 'server', 'smarthttp', 'ssh'].map((name) => `gitaly/${name}.proto`);

/** The definitions of all the services. Reflection describes exactly these. */
export const SERVED = loadSync([...FILES, healthProto], OPTIONS);

const MESSAGES = { ...SERVED, ...loadSync('google/rpc/status.proto', OPTIONS) };

export function serviceDefinition(name: string): ServiceDefinition {
  return SERVED[name] as ServiceDefinition;
}

export function encodeMessage(type: string, message: object): Buffer {
  return (MESSAGES[type] as MessageTypeDefinition<object, object>).serialize(message);
}
