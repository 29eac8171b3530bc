import { z } from 'zod';
import type { RepositoryInfo } from '../../api/types.js';
import { readRepositoryInfo } from '../../operations/repository-info.js';
import { route } from '../route.js';
import { repositoryView } from './repositories.js';

const repositoryInfo = repositoryView
  .pick({ id: true, name: true, defaultBranch: true, generation: true, public: true })
  .extend({
    url: z.string().describe('Where Git finds it over HTTP.'),
    sshUrl: z.string().optional().describe('Where Git finds it over SSH, if the coordinator knows.'),
  }) satisfies z.ZodType<RepositoryInfo>;

export const repositoryInfoRoutes = [
  route({
    name: 'repositoryInfo',
    method: 'GET',
    path: '/repos/:repo/basic-info',
    summary: "Give a repository's name, default branch and clone URLs, without asking its nodes",
    access: 'public',
    answer: repositoryInfo,
    async handle({ deps, repo, baseUrl, request }) {
      const info = await readRepositoryInfo(deps, repo);
      const sshBase = request.server.sshUrlFor(baseUrl);
      return { ...info, url: `${baseUrl}/${info.name}.git`, sshUrl: sshBase && `${sshBase}/${info.name}.git` };
    },
  }),
];
