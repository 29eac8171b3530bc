import { type Command, Option } from 'commander';
import { findSecret } from '../config/secrets.js';
import { printLine, printNotice, printTable } from '../output.js';
import { type ReadFlags, readCommand, show, type WriteFlags, writeCommand } from './command.js';
import { connect } from './connect.js';

export function addWebhookCommands(program: Command): void {
  const group = program.command('webhook').description('add, list and remove webhooks');

  writeCommand(group, 'add', 'post writes to a URL, signed with COMITIA_WEBHOOK_SECRET (or its _FILE) or a new secret')
    .argument('<url>', 'an http:// or https:// URL')
    .addOption(
      new Option('--repo <glob>', "whose writes: a name, a glob such as 'team/**', or id:ID (repeatable)")
        .argParser((glob, earlier: string[] = []) => [...earlier, glob])
        .makeOptionMandatory(),
    )
    .action(async (url: string, flags: WriteFlags & { repo: string[] }) => {
      const given = findSecret('COMITIA_WEBHOOK_SECRET')?.lines[0];
      const client = await connect(flags);
      show(flags, await client.addWebhook({ url, repos: flags.repo, secret: given }, flags), ({ id, secret }) => {
        const form = given === undefined ? '' : ', in the form that Standard Webhooks libraries take,';
        printNotice(`Added the webhook ${id}.${secret ? ` Its secret${form} is shown only this once.` : ''}`);
        // The secret is alone on standard output, so that $(comitia webhook add ...) works.
        if (secret) printLine(secret);
      });
    });

  readCommand(group, 'list', 'list webhooks, and what waits for each').action(async (flags: ReadFlags) => {
    const client = await connect(flags);
    show(flags, await client.webhooks(), ({ webhooks }) =>
      printTable([
        ['ID', 'URL', 'REPOSITORIES', 'PENDING', 'SINCE', 'FAILURE'],
        ...webhooks.map((each) => [
          each.id,
          each.url,
          each.repos.join(' '),
          each.pending,
          each.pendingSince,
          each.failure,
        ]),
      ]),
    );
  });

  writeCommand(group, 'remove', 'remove a webhook, and drop what waits for it')
    .argument('<id>')
    .action(async (id: string, flags: WriteFlags) => {
      const client = await connect(flags);
      show(flags, await client.removeWebhook(id, flags), () => printLine(`Removed the webhook ${id}.`));
    });
}
