import { configDefaults, defineConfig } from 'vitest/config';

export default defineConfig({
  test: {
    include: ['test/**/*.test.js'],
    exclude: [...configDefaults.exclude, 'test/install/**'],
    globalSetup: 'scripts/build.js',
    // A test file runs a cluster of four processes, so more workers only fight over the cores.
    maxWorkers: 2,
    testTimeout: 120_000,
    hookTimeout: 120_000,
    server: { deps: { external: [/\/(dist|\.build)\//] } },
  },
});
