/** What deploy/ starts goes through the real option parser, so a renamed option cannot leave it behind. */

import { Command } from 'commander';
import { afterAll, expect, test } from 'vitest';
import { parse as parseYaml } from 'yaml';
import { configure } from '../../dist/cli/config/configure.js';
import { COORDINATOR, NODE, UP } from '../../dist/cli/config/options.js';
import { ADMIN_TOKEN, CLUSTER_SECRET, findSecret } from '../../dist/cli/config/secrets.js';
import { addSettings, variableOf } from '../../dist/cli/config/settings.js';
import { loadTls } from '../../dist/cli/config/tls.js';
import { formatAddress } from '../../dist/common/network.js';
import { MAIN, Sandbox } from '../cli/harness.js';
import { testNeeding } from '../helpers/programs.js';
import { shipped } from '../helpers/shipped.js';

const COMMANDS = {
  up: [UP, []],
  node: [NODE, [CLUSTER_SECRET]],
  coordinator: [COORDINATOR, [CLUSTER_SECRET, ADMIN_TOKEN]],
};

const box = new Sandbox();
afterAll(() => box.close());

const all = (pattern, text) => Array.from(text.matchAll(pattern), (match) => match[1]);

/** The product ignores a variable that it does not know. Here that is a mistake. */
async function valuesOf([name, ...args], env) {
  const [settings, secrets] = COMMANDS[name];
  const sensitive = Object.keys(settings).filter((key) => settings[key].sensitive);
  const twins = [...secrets, ...sensitive.map(variableOf)].map((variable) => `${variable}_FILE`);
  const known = ['TMPDIR', ...Object.keys(settings).map(variableOf), ...secrets, ...twins];
  expect(Object.keys(env).filter((variable) => !known.includes(variable))).toEqual([]);
  expect(secrets.filter((secret) => !findSecret(secret, env))).toEqual([]);
  const flags = addSettings(new Command(name), settings).exitOverride().parse(args, { from: 'user' }).opts();
  return (await configure(settings, flags, env)).values;
}

/** With a folder of the sandbox as /etc/comitia. */
async function unit(name) {
  box.write(`etc/${name}.toml`, shipped(`${name}.toml`));
  for (const secret of ['cluster-secret', 'admin-token']) box.write(`etc/${secret}`, 'secret\n');
  box.write('etc/store-url', 'postgres://comitia:secret@db.example.com/comitia\n');
  const text = shipped(`comitia-${name}.service`).replaceAll('/etc/comitia', box.path('etc'));
  const lines = (key) => all(new RegExp(`^${key}=(.*)$`, 'gm'), text);
  const env = Object.fromEntries(lines('Environment').map((line) => line.split('=')));
  const [program, ...args] = lines('ExecStart')[0].split(' ');
  expect([program, args[0]]).toEqual(['comitia', name]);
  const values = await valuesOf(args, env);
  expect(lines('TimeoutStopSec')[0] * 1000).toBeGreaterThan(values['drain-timeout']);
  expect(lines('OOMPolicy')).toEqual(['continue']);
  return { values, lines };
}

test('the units, their configuration files and the load balancer fit together', async () => {
  const { values: node, lines } = await unit('node');
  const { values: coordinator } = await unit('coordinator');
  expect(lines('RequiresMountsFor')).toEqual([node.dir]);
  expect(node.dir.startsWith(`${lines('ReadWritePaths')[0]}/`)).toBe(true);
  expect(coordinator.node[0]).toEqual({
    name: node.name,
    address: { host: coordinator.advertise.host, port: node.listen.port },
  });
  expect(coordinator.advertise.port).toBe(coordinator.listen.port);
  const served = [coordinator.listen, coordinator.listen, coordinator['ssh-listen']].flatMap(({ port }) =>
    coordinator.node.map(({ address }) => formatAddress({ ...address, port })),
  );
  const haproxy = shipped('haproxy.cfg');
  expect(all(/^ +server \S+ (\S+)/gm, haproxy)).toEqual(served);
  const [, seconds, checks] = /fastinter (\d+)s fall (\d+) .*shutdown-sessions/.exec(haproxy);
  expect((checks - 1) * seconds * 1000).toBeGreaterThan(coordinator['drain-timeout']);
  expect(shipped('keepalived.conf')).toContain(`http://${all(/bind (\S+)\n.*\n *monitor-uri/g, haproxy)[0]}/`);
});

testNeeding('systemd-analyze')('systemd finds no fault in the units', async () => {
  // It also checks that the program is installed.
  const units = ['comitia-node.service', 'comitia-coordinator.service'].map((name) =>
    box.write(name, shipped(name).replace('ExecStart=comitia', `ExecStart="${MAIN}"`)),
  );
  const { status, stderr } = await box.spawn('systemd-analyze', ['verify', ...units]).done;
  // An unknown key is only a warning, and the system's own units may have some.
  expect({ status, said: stderr.match(/.*comitia-.*/g) }).toEqual({ status: 0, said: null });
});

test("the image's command keeps its data in the volume, and listens in the clear only when told to", async () => {
  const instruction = (name) => all(new RegExp(`^${name} (.*)$`, 'gm'), shipped('Dockerfile')).at(-1);
  const command = JSON.parse(instruction('CMD'));
  const values = await valuesOf(command, {});
  expect([instruction('WORKDIR'), values.dir]).toEqual([instruction('VOLUME'), '.comitia']);
  expect(values.listen.port).toBe(Number(instruction('EXPOSE')));
  expect(() => loadTls(values, [values.listen])).toThrow('--insecure');
  expect(await valuesOf(command, { COMITIA_INSECURE: 'true' })).toMatchObject({ insecure: true });
});

test("the Compose file's coordinator finds each node and the store", async () => {
  const text = shipped('compose.yaml').replace(/\$\{(\w+):\?[^}]*\}/g, '$1');
  const { postgres, ...services } = parseYaml(text, { merge: true }).services;
  const parsed = {};
  for (const [name, { command, environment, stop_grace_period: grace }] of Object.entries(services)) {
    const values = await valuesOf(command, environment);
    loadTls(values, [values.listen]);
    expect(Number.parseInt(grace, 10) * 1000).toBeGreaterThan(values['drain-timeout']);
    parsed[name] = values;
  }
  const { coordinator, ...nodes } = parsed;
  expect(coordinator.node).toEqual(
    Object.entries(nodes).map(([host, { name, listen }]) => ({ name, address: { host, port: listen.port } })),
  );
  for (const [name, { dir }] of Object.entries(nodes)) expect(services[name].volumes).toEqual([`${name}:${dir}`]);
  expect(services.coordinator.ports).toEqual([`127.0.0.1:7400:${coordinator.listen.port}`]);
  const { POSTGRES_USER: user, POSTGRES_PASSWORD: password } = postgres.environment;
  expect(coordinator.store).toBe(`postgres://${user}:${password}@postgres/${user}`);
});
