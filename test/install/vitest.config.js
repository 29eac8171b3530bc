import { defineConfig } from 'vitest/config';

export default defineConfig({
  test: {
    include: ['test/install/*.test.js'],
    globalSetup: 'scripts/build.js',
    // An install downloads every dependency, and compiles an optional one.
    testTimeout: 600_000,
    hookTimeout: 600_000,
  },
});
