/**
 * A repeated signal within this time is ignored, because npm passes on a Ctrl-C that the terminal has already
 * delivered.
 */
const ECHO_MS = 1000;

/**
 * Resolves at the first of `signals`. A later signal means that the user does not want to wait, and calls `onRepeat`.
 */
export function firstSignal(signals: NodeJS.Signals[], onRepeat: () => void): Promise<NodeJS.Signals> {
  let firstAt: number | undefined;
  return new Promise((resolve) => {
    for (const signal of signals) {
      process.on(signal, () => {
        firstAt ??= performance.now();
        if (performance.now() - firstAt > ECHO_MS) onRepeat();
        resolve(signal);
      });
    }
  });
}

/** Resolves when the parent that started this process with an IPC channel is gone, however it ended. */
export function parentGone(): Promise<void> {
  return new Promise((resolve) => {
    if (!process.send) return;
    if (process.connected) process.once('disconnect', resolve);
    else resolve();
  });
}
