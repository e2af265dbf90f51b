// Repeats work without loading the broker: never in a hidden tab, and more rarely if it is slow.

const REST_PER_WORK = 5;
const LONGEST_REST = 15_000;

export async function poll(work, interval, signal) {
  while (!signal.aborted) {
    const start = performance.now();
    await work();
    const took = performance.now() - start;
    const rest = Math.max(interval - took, Math.min(took * REST_PER_WORK, LONGEST_REST));
    await new Promise((resolve) => setTimeout(resolve, rest));
    if (document.hidden) await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}
