/** Stands in for `ssh`, as gitlab-shell does for sshd: Git's pipes at one end, and SSHService at the other. */

import { Gitaly, repositoryOf } from './client.js';

const [, service, name] = /^git-(upload|receive)-pack '\/?(.+)\.git'$/.exec(process.argv.at(-1));
const gitaly = new Gitaly(process.env.BRIDGE_ADDRESS);
const call = gitaly.open(service === 'upload' ? 'SSHUploadPack' : 'SSHReceivePack');
call.write({
  repository: repositoryOf(name),
  gl_id: 'user-7',
  git_protocol: process.env.GIT_PROTOCOL,
  git_config_options: JSON.parse(process.env.BRIDGE_CONFIG),
});
process.stdin.map((stdin) => ({ stdin })).pipe(call);

call.on('data', ({ stdout, stderr, exit_status }) => {
  process.stdout.write(stdout);
  process.stderr.write(stderr);
  if (exit_status) process.exitCode = exit_status.value;
});
call.on('end', async () => {
  if ((await call.status).code !== 0) process.exitCode ||= 1;
  process.stdout.write('', () => process.exit());
});
