import type { Route } from '../route.js';
import { accessRoutes } from './access.js';
import { auditRoutes } from './audit.js';
import { backupRoutes } from './backup.js';
import { clusterRoutes } from './cluster.js';
import { commandRoutes } from './commands.js';
import { commitRoutes } from './commits.js';
import { contentRoutes } from './content.js';
import { descriptionRoutes } from './description.js';
import { eventRoutes } from './events.js';
import { healthRoutes } from './health.js';
import { issuerRoutes } from './issuers.js';
import { lfsTransferRoutes } from './lfs.js';
import { lfsObjectRoutes } from './lfs-objects.js';
import { monitoringRoutes } from './monitoring.js';
import { nodeRoutes } from './nodes.js';
import { policyRoutes } from './policies.js';
import { protectionRoutes } from './protections.js';
import { pushMirrorRoutes } from './push-mirrors.js';
import { recoveryRoutes } from './recovery.js';
import { refRoutes } from './refs.js';
import { repositoryRoutes } from './repositories.js';
import { repositoryInfoRoutes } from './repository-info.js';
import { webhookRoutes } from './webhooks.js';

/** Every route but those of Git's own protocol, by topic. */
export const TOPICS: Record<string, Route[]> = {
  Repositories: [...repositoryRoutes, ...repositoryInfoRoutes],
  Refs: refRoutes,
  Protections: protectionRoutes,
  Policies: policyRoutes,
  Content: [...contentRoutes, ...commitRoutes],
  LFS: [...lfsObjectRoutes, ...lfsTransferRoutes],
  Recovery: recoveryRoutes,
  Commands: commandRoutes,
  Access: accessRoutes,
  'Sign-in': issuerRoutes,
  Events: eventRoutes,
  Webhooks: webhookRoutes,
  Mirrors: pushMirrorRoutes,
  Audit: auditRoutes,
  Backups: backupRoutes,
  Cluster: clusterRoutes,
  Monitoring: monitoringRoutes,
  Nodes: nodeRoutes,
  Health: healthRoutes,
  Description: descriptionRoutes(() => TOPICS),
};

export const ROUTES: Route[] = Object.values(TOPICS).flat();
