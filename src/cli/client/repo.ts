import type { Command } from 'commander';
import type { RepositoryList, RepositoryView, Size } from '../../api/types.js';
import type { NewRepository } from '../../client/requests.js';
import { formatSize } from '../../common/format-size.js';
import { integer, oneOf } from '../config/values.js';
import { counted, printLine, printNotice, printTable } from '../output.js';
import {
  checkedOption,
  type ReadFlags,
  readCommand,
  repeatable,
  repoArgument,
  show,
  type WriteFlags,
  writeCommand,
} from './command.js';
import { connect } from './connect.js';
import { addContentCommands } from './content.js';
import { addLogCommand } from './log.js';
import { addMirrorCommand } from './mirror.js';
import { addProtectCommand } from './protect.js';
import { addRecoveryCommands } from './recovery.js';
import { addImportCommand } from './transfer.js';
import { addVisibilityCommand } from './visibility.js';

function describeSize({ git, lfs }: Size): string {
  return lfs === 0 ? formatSize(git) : `${formatSize(git + lfs)}, of which ${formatSize(lfs)} in LFS`;
}

function printRepository(repo: RepositoryView): void {
  const fields = [
    ['Name', repo.name],
    ['ID', repo.id],
    ['URL', repo.url],
    ['Visibility', repo.public ? 'public' : 'private'],
    ['Default branch', repo.defaultBranch],
    ['Object format', repo.objectFormat],
    ['Size', repo.size && describeSize(repo.size)],
    ['Generation', repo.generation],
    ['Checksum', repo.checksum],
    ['Created', repo.createdAt],
    ['Deleted', repo.deletedAt],
  ];
  printTable(fields.filter(([, value]) => value !== undefined));
  printLine();
  printTable([
    ['NODE', 'STATE', 'GENERATION', 'CHECKSUM', 'PATH'],
    ...repo.replicas.map(({ node, state, generation, checksum, path }) => [
      node,
      state,
      generation,
      checksum?.slice(0, 12),
      path,
    ]),
  ]);
}

function printRepositories({ repos }: RepositoryList, deleted: boolean | undefined): void {
  printTable([
    ['NAME', 'ID', 'DEFAULT BRANCH', 'GENERATION', deleted ? 'DELETED' : 'CURRENT REPLICAS'],
    ...repos.map(({ name, id, defaultBranch, generation, deletedAt, replicas }) => {
      const current = replicas.filter((replica) => replica.state === 'current').length;
      return [name, id, defaultBranch, generation, deleted ? deletedAt : `${current} of ${replicas.length}`];
    }),
  ]);
}

export function addRepoCommands(program: Command): void {
  const group = program.command('repo').description('create, fork, inspect, mirror and delete repositories');

  writeCommand(group, 'create', 'create an empty repository')
    .argument('<name>')
    .option('--default-branch <branch>', 'the branch that HEAD names')
    .addOption(checkedOption('--object-format <sha1|sha256>', 'the hash of its object IDs', oneOf('sha1', 'sha256')))
    .addOption(checkedOption('--replication-factor <count>', "its replicas (default: the cluster's)", integer(1)))
    .action(async (name: string, flags: WriteFlags & Omit<NewRepository, 'name'>) => {
      const { defaultBranch, objectFormat, replicationFactor } = flags;
      const client = await connect(flags);
      const repo = await client.createRepository({ name, defaultBranch, objectFormat, replicationFactor }, flags);
      show(flags, repo, printRepository);
    });

  writeCommand(group, 'fork', "create a repository with another's refs, HEAD and LFS objects")
    .addArgument(repoArgument())
    .argument('<name>', "the fork's name")
    .addOption(repeatable('--ref <glob>', 'take only these refs, such as refs/heads/main; by default all'))
    .action(async (repo: string, name: string, flags: WriteFlags & { ref?: string[] }) => {
      const client = await connect(flags);
      show(flags, await client.fork(repo, { name, refs: flags.ref }, flags), printRepository);
    });

  readCommand(group, 'usage', 'add up the sizes of repositories')
    .option('--prefix <text>', 'only those whose name starts with this')
    .action(async (flags: ReadFlags & { prefix?: string }) => {
      const client = await connect(flags);
      show(flags, await client.usage({ prefix: flags.prefix }), ({ repositories, size, unmeasured }) => {
        printLine(`${counted(repositories, 'repository', 'repositories')}: ${describeSize(size)}`);
        if (unmeasured) printNotice(`The Git objects of ${unmeasured} of them have not been measured yet.`);
      });
    });

  readCommand(group, 'list', 'list repositories')
    .option('--prefix <text>', 'only those whose name starts with this')
    .option('--deleted', 'list the deleted ones')
    .action(async (flags: ReadFlags & { prefix?: string; deleted?: boolean }) => {
      const { prefix, deleted } = flags;
      const client = await connect(flags);
      show(flags, await client.repositories({ prefix, deleted }), (list) => printRepositories(list, deleted));
    });

  readCommand(group, 'show', 'show a repository and the state of its replicas')
    .addArgument(repoArgument())
    .action(async (repo: string, flags: ReadFlags) => {
      const client = await connect(flags);
      show(flags, await client.repository(repo), printRepository);
    });

  writeCommand(group, 'rename', 'give a repository another name')
    .addArgument(repoArgument())
    .argument('<name>')
    .action(async (repo: string, name: string, flags: WriteFlags) => {
      const client = await connect(flags);
      const renamed = await client.updateRepository(repo, { name }, flags);
      show(flags, renamed, () => printLine(`Renamed ${repo} to ${renamed.name}.`));
    });

  writeCommand(group, 'set-default-branch', 'choose the branch that HEAD names')
    .addArgument(repoArgument())
    .argument('<branch>')
    .action(async (repo: string, defaultBranch: string, flags: WriteFlags) => {
      const client = await connect(flags);
      const changed = await client.updateRepository(repo, { defaultBranch }, flags);
      show(flags, changed, () => printLine(`The default branch of ${changed.name} is ${changed.defaultBranch}.`));
    });

  writeCommand(group, 'delete', 'delete a repository')
    .addArgument(repoArgument())
    .action(async (repo: string, flags: WriteFlags) => {
      const client = await connect(flags);
      show(flags, await client.deleteRepository(repo, flags), ({ name, id }) =>
        printLine(`Deleted ${name} (id:${id}).`),
      );
    });

  writeCommand(group, 'optimize', "pack every replica's objects and refs now")
    .addArgument(repoArgument())
    .option('--drop-unreachable', 'delete all objects that no ref reaches, also those that would undo a force-push')
    .action(async (repo: string, flags: WriteFlags & { dropUnreachable?: boolean }) => {
      const { dropUnreachable } = flags;
      const client = await connect(flags);
      const dropped = dropUnreachable ? ', and dropped the objects that no ref reaches' : '';
      show(flags, await client.optimizeRepository(repo, { dropUnreachable }, flags), ({ name, replicas }) =>
        printLine(`Packed ${name} on ${replicas.map(({ node }) => node).join(', ')}${dropped}.`),
      );
    });

  addContentCommands(group);
  addLogCommand(group);
  addMirrorCommand(group);
  addImportCommand(group);
  addProtectCommand(group);
  addVisibilityCommand(group);
  addRecoveryCommands(group);
}
