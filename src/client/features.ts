/** Gathers the methods that features keep in files of their own, so that users find them all on `Client`. */

import { AuditMethods } from './audit.js';
import { Calls } from './calls.js';
import { ContentMethods } from './content.js';
import { EventMethods } from './events.js';
import { IssuerMethods } from './issuers.js';
import { LfsMethods } from './lfs.js';
import { LfsObjectMethods } from './lfs-objects.js';
import { PolicyMethods } from './policies.js';
import { PushMirrorMethods } from './push-mirrors.js';
import type { Connection } from './transport.js';

/** Only their methods are taken over, so these classes may have no fields and no `#private` members. */
const FEATURES = [
  // Each extends `Calls`.
  AuditMethods,
  ContentMethods,
  EventMethods,
  LfsMethods,
  IssuerMethods,
  LfsObjectMethods,
  PushMirrorMethods,
  PolicyMethods,
] as const;

type AllOf<Classes> = Classes extends readonly [new (connection: Connection) => infer First, ...infer Rest]
  ? First & AllOf<Rest>
  : Calls;

export const Features = class extends Calls {} as new (connection: Connection) => AllOf<typeof FEATURES>;

for (const { prototype } of FEATURES) {
  const { constructor: _, ...methods } = Object.getOwnPropertyDescriptors(prototype);
  Object.defineProperties(Features.prototype, methods);
}
