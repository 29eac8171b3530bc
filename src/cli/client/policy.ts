import { type Command, Option } from 'commander';
import type { NewPolicy, PolicyRules, PolicyView, Quotas } from '../../api/policies.js';
import { ignore } from '../../common/async.js';
import { integer, size } from '../config/values.js';
import { UsageError } from '../exit.js';
import { printLine, printNotice, printTable, type Row } from '../output.js';
import {
  checkedOption,
  type ReadFlags,
  readCommand,
  repeatable,
  show,
  type WriteFlags,
  writeCommand,
} from './command.js';
import { connect } from './connect.js';
import { doubtsAbout } from './policy-doubts.js';

interface PolicyFlags extends WriteFlags, Quotas {
  repo: string[];
  ref?: string[];
  denyForce?: boolean;
  denyDelete?: boolean;
  writer?: string[];
  freeze?: boolean;
  maxFileSize?: number;
  denyPath?: string[];
  requireLfsObjects?: boolean;
  hook?: string[];
}

const POLICY = "the policy's name or ID";

function withRules(command: Command): Command {
  return command
    .addOption(repeatable('--repo <glob>', "the repositories that it binds, such as 'web/**'").makeOptionMandatory())
    .addOption(repeatable('--ref <glob>', 'the refs that it binds, such as refs/heads/main; by default all'))
    .option('--deny-force', 'refuse force-pushes')
    .option('--deny-delete', 'refuse deletions')
    .addOption(repeatable('--writer <who>', 'allow only this token, key, user:ISSUER/SUBJECT or group:ISSUER/GROUP'))
    .addOption(new Option('--freeze', 'allow no writer at all').conflicts('writer'))
    .addOption(checkedOption('--max-file-size <size>', 'refuse larger files, such as 50MB', size))
    .addOption(repeatable('--deny-path <pattern>', "refuse such files, as in .gitignore: '*.pem'"))
    .option('--require-lfs-objects', 'refuse an LFS pointer whose object was not uploaded')
    .addOption(checkedOption('--max-repository-size <size>', 'cap each repository, with its LFS objects', size))
    .addOption(checkedOption('--max-total-size <size>', 'cap all of the repositories together', size))
    .addOption(checkedOption('--max-repositories <count>', 'cap their number', integer(0)))
    .addOption(repeatable('--hook <name>', "run this program from the nodes' --hook-dir"));
}

function policyOf(name: string, flags: PolicyFlags): NewPolicy {
  const { denyForce, denyDelete, maxFileSize, requireLfsObjects } = flags;
  const rules: PolicyRules = {
    denyForce,
    denyDelete,
    writers: flags.freeze ? [] : flags.writer,
    maxFileSize,
    denyPaths: flags.denyPath,
    requireLfsObjects,
    hooks: flags.hook,
    maxRepositorySize: flags.maxRepositorySize,
    maxTotalSize: flags.maxTotalSize,
    maxRepositories: flags.maxRepositories,
  };
  if (Object.values(rules).every((rule) => rule === undefined)) throw new UsageError('give at least one rule');
  return { name, repos: flags.repo, refs: flags.ref, ...rules };
}

/** Each rule that is switched on, with its value if it has one. */
function rulesOf({ id, name, repos, refs, createdAt, createdBy, ...rules }: PolicyView): [string, string][] {
  return Object.entries(rules)
    .filter(([, value]) => value !== false)
    .map(([rule, value]) => [rule, value === true ? '' : [value].flat().join(',') || '(none)']);
}

function rowOf(policy: PolicyView): Row {
  const rules = rulesOf(policy).map(([rule, value]) => (value ? `${rule}=${value}` : rule));
  return [policy.id, policy.name, policy.repos.join(' '), policy.refs?.join(' ') ?? '(all)', rules.join(' ')];
}

function printPolicies(policies: PolicyView[]): void {
  printTable([['ID', 'NAME', 'REPOSITORIES', 'REFS', 'RULES'], ...policies.map(rowOf)]);
}

export function addPolicyCommands(program: Command): void {
  const group = program.command('policy').description('set rules for every write to a namespace');

  withRules(writeCommand(group, 'create', 'bind repositories, present and future, by rules'))
    .argument('<name>', 'what refusals call it')
    .action(async (name: string, flags: PolicyFlags) => {
      const wanted = policyOf(name, flags);
      const client = await connect(flags);
      const policy = await client.createPolicy(wanted, flags);
      show(flags, policy, ({ id }) => printLine(`Created the policy ${name} (${id}).`));
      for (const doubt of await doubtsAbout(client, policy)) printNotice(doubt);
    });

  withRules(writeCommand(group, 'replace', 'replace all of a policy in one step; a rule that you leave out ends'))
    .argument('<policy>', POLICY)
    .option('--name <name>', 'its new name')
    .action(async (asked: string, flags: PolicyFlags & { name?: string }) => {
      const wanted = policyOf(asked, flags);
      const client = await connect(flags);
      // A repeated request may find the policy under its new name.
      const before = await (flags.name ? client.policy(asked).catch(ignore) : client.policy(asked));
      const policy = await client.replacePolicy(asked, { ...wanted, name: flags.name ?? before?.name ?? asked }, flags);
      show(flags, policy, () => printPolicies([policy]));
      const kept = new Map(rulesOf(policy));
      const ended = (before ? rulesOf(before) : []).map(([rule]) => rule).filter((rule) => !kept.has(rule));
      if (ended.length > 0) printNotice(`These rules have ended: ${ended.join(', ')}.`);
      for (const doubt of await doubtsAbout(client, policy)) printNotice(doubt);
    });

  readCommand(group, 'list', 'list the policies that you manage, or those that bind a repository')
    .argument('[repo]', "a repository's name, or id:ID")
    .action(async (repo: string | undefined, flags: ReadFlags) => {
      const client = await connect(flags);
      const list = await (repo ? client.repositoryPolicies(repo) : client.policies());
      show(flags, list, ({ policies }) => printPolicies(policies));
    });

  readCommand(group, 'show', 'show a policy')
    .argument('<policy>', POLICY)
    .action(async (asked: string, flags: ReadFlags) => {
      const client = await connect(flags);
      show(flags, await client.policy(asked), (policy) =>
        printTable([
          ['id', policy.id],
          ['name', policy.name],
          ['repos', policy.repos.join(' ')],
          ['refs', policy.refs?.join(' ') ?? '(all)'],
          ...rulesOf(policy).map(([rule, value]) => [rule, value || 'yes']),
          ['created', `${policy.createdAt} by ${policy.createdBy}`],
        ]),
      );
    });

  writeCommand(group, 'delete', 'delete a policy')
    .argument('<policy>', POLICY)
    .action(async (asked: string, flags: WriteFlags) => {
      const client = await connect(flags);
      show(flags, await client.deletePolicy(asked, flags), ({ id, name }) =>
        printLine(`Deleted the policy ${name} (${id}).`),
      );
    });
}
