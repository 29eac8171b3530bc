import { chromium } from 'playwright-core';
// Plain Node runs this file for screenshot.js, so it takes the compiled helper.
import { findProgram } from '../../.build/helpers/find-program.js';

export function launchBrowser() {
  return chromium.launch({ executablePath: findProgram('chromium') });
}

/** By keyboard, since a pointer that is left over a list holds it still. */
export async function signIn(page, token) {
  await page.getByLabel('Token').fill(token);
  await page.getByLabel('Token').press('Enter');
}

/** The card with this title. */
export function card(page, name) {
  return page.getByRole('region', { name, exact: true });
}

/** The notice that a page is stale, or that signing in has failed. */
export function alertOf(page) {
  return page.locator('[role=alert]').textContent();
}

export async function columnOf(page, name, index) {
  return (await rowsOf(page, name)).map((row) => row[index]);
}

/** The text of each cell in a card's table, by row. */
export function rowsOf(page, name) {
  return card(page, name)
    .locator('tbody tr')
    .evaluateAll((rows) => rows.map((row) => Array.from(row.cells, (cell) => cell.textContent)));
}
