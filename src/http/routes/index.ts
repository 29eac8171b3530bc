import type { Route } from '../route.js';
import { clusterRoutes } from './cluster.js';
import { commandRoutes } from './commands.js';
import { healthRoutes } from './health.js';
import { refRoutes } from './refs.js';
import { repositoryRoutes } from './repositories.js';

/** Every route but those of Git's own protocol, by topic. */
export const TOPICS: Record<string, Route[]> = {
  Repositories: repositoryRoutes,
  Refs: refRoutes,
  Commands: commandRoutes,
  Cluster: clusterRoutes,
  Health: healthRoutes,
};

export const ROUTES: Route[] = Object.values(TOPICS).flat();
