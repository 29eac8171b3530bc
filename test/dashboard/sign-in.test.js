import { expect } from 'vitest';
import { Cluster, TOKEN } from '../helpers/cluster.js';
import { trusted } from '../sign-in/harness.js';
import { alertOf, signIn } from './browser.js';
import { soon, test, useDashboard } from './harness.js';

const rig = useDashboard(async () => ({ cluster: await Cluster.start({ nodes: 1 }) }));

async function withIssuer(path = '') {
  const { provider, name } = await trusted(rig.cluster);
  provider.allowRedirect(`${rig.url}/`);
  provider.users.set('alice', { groups: ['eng'], name: '<b>Alice</b>' }).set('bob', { groups: ['sales'] });
  const page = await rig.open(path, { token: null, issuer: provider.url });
  const leave = () => page.getByRole('button', { name: `Sign in with ${name}` }).click();
  const signInAs = async (user) => {
    await leave();
    await page.getByLabel('User').fill(user);
    await page.getByRole('button', { name: 'Continue' }).click();
    await page.waitForURL(`${rig.url}/#/${path}`);
  };
  return { provider, page, leave, signInAs };
}

const tokenOf = (page) => page.evaluate(() => sessionStorage.getItem('comitia-token'));

test('a person signs in through the issuer, comes back to the same page, and stays until the issuer says no', async () => {
  await rig.cluster.ok('POST', '/repos', { name: 'web/site' });
  await rig.cluster.ok('POST', '/repos', { name: 'hidden' });
  const { provider, page, signInAs } = await withIssuer('repos');
  provider.tokenSeconds = 4;
  await signInAs('alice');
  await page.getByRole('link', { name: 'web/site' }).waitFor();
  provider.tokenSeconds = 3600;
  expect(await page.locator('.who').textContent()).toBe('<b>Alice</b>');
  expect(await page.locator('main').textContent()).not.toContain('hidden');

  // The page is loaded anew meanwhile, so reading from it can fail.
  const lifeOf = (jwt) => JSON.parse(Buffer.from(jwt.split('.')[1], 'base64url')).exp - Date.now() / 1000;
  await soon(() =>
    tokenOf(page)
      .then(lifeOf)
      .catch(() => 0),
  ).toBeGreaterThan(1000);
  await page.getByRole('link', { name: 'web/site' }).waitFor();
  expect(page.url()).toBe(`${rig.url}/#/repos`);
  await page.getByRole('link', { name: 'web/site' }).click();
  await page.getByText('This repository is empty').waitFor();
  await page.goBack();

  await page.context().clearCookies();
  const expired = await provider.jwt({ sub: 'alice', exp: 1 });
  await page.evaluate((jwt) => sessionStorage.setItem('comitia-token', jwt), expired);
  await page.getByText('Not signed in: your sign-in has expired.').waitFor();
  await signIn(page, TOKEN);
  await page.getByRole('link', { name: 'hidden' }).waitFor();
});

test('a sign-in that fails says why', async () => {
  const { provider, page, leave, signInAs } = await withIssuer();
  provider.state = 'down';
  await leave();
  await soon(() => alertOf(page)).toContain('has failed');
  provider.state = 'up';
  await signInAs('nobody');
  await soon(() => alertOf(page)).toContain('access_denied');
  await signInAs('bob');
  await soon(() => alertOf(page)).toContain('no rule of the issuer');
  await page.goto(`${rig.url}/?code=planted&state=planted`);
  await soon(() => alertOf(page)).toContain('not begun in this tab');
  expect(await tokenOf(page)).toBeNull();
});
