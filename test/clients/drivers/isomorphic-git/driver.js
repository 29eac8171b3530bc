/** A driver for isomorphic-git, which has no SSH. ../../drivers.js describes its commands. */

import fs from 'node:fs';
import git from 'isomorphic-git';
import http from 'isomorphic-git/http/node';

const common = { fs, http, dir: process.cwd(), onAuth: () => ({ username: 'git', password: process.env.TOKEN }) };
const [command, ...args] = process.argv.slice(2);

if (command === 'clone') {
  await git.clone({ ...common, url: args[0], depth: Number(args[1]) || undefined });
} else if (command === 'fetch') {
  await git.fetch({ ...common, prune: true });
} else {
  // It pushes one ref at a time, and wants a local ref even for a deletion.
  for (const spec of args) {
    const [ref, remoteRef] = spec.split(':');
    await git.push({ ...common, remote: 'origin', ref: ref || 'HEAD', remoteRef, delete: !ref });
  }
}
