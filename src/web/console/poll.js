// Repeats work without loading the broker: never in a hidden tab, and more rarely if it is slow.

const PAUSE_PER_WORK = 5;
const LONGEST_PAUSE = 15_000;

export async function poll(work, interval, signal) {
  while (!signal.aborted) {
    const start = performance.now();
    await work();
    const took = performance.now() - start;
    const pause = Math.max(interval - took, Math.min(took * PAUSE_PER_WORK, LONGEST_PAUSE));
    await new Promise((resolve) => setTimeout(resolve, pause));
    if (document.hidden) await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}
