// Scheduled messages, on a timeline and in a table.

import { count, get, post } from "./api.js";
import { preview } from "./body.js";
import { ask } from "./dialog.js";
import { h } from "./dom.js";
import { DAY, HOUR, SECOND, counted, dateTime, number, period, plural } from "./format.js";
import { inspect } from "./inspector.js";
import { now, pulse } from "./pulse.js";
import { amend } from "./router.js";
import { timeline } from "./timeline.js";
import { actions, button, empty, field, filterBox, heading, input, muted, pager, panel, select, table, unseen, when } from "./widgets.js";

const PAGE_SIZE = 50;
const TIMELINE_JOBS = 1000;
const PREVIEW_BYTES = 256;
const SPANS = { hour: HOUR, day: DAY, week: 7 * DAY };
const SPAN_LABELS = { any: "Due at any time", hour: "Due within an hour", day: "Due within a day", week: "Due within a week" };

export function jobsPage(page) {
  const { find, within = "any" } = page.params;
  const span = SPANS[within];
  const filter = () => ({ [find?.startsWith("/") ? "destination" : "id"]: find, end: span && String(now() + span) });
  const isFiltered = Boolean(find ?? span);
  /** Where each page up to this one starts. */
  let trail = [null];
  let list, soonest;

  function turnTo(newTrail) {
    trail = newTrail;
    page.refresh();
  }

  const thenRefresh = (askTo, subject) => () => askTo(subject).finally(page.refresh);
  const commands = (job) => [
    ["Run now", thenRefresh(askToRun, job)],
    ["Reschedule", thenRefresh(askToReschedule, job)],
    ["Cancel", thenRefresh(askToCancel, job), "danger"],
  ];
  const columns = [
    { title: "Job", kind: "main", cell: (job) => [button(job.id, () => inspectJob(job, commands(job)), { class: "link name" }), h("p.muted", null, job.destination)] },
    { title: "Body", kind: "extra text", cell: preview },
    { title: "Schedule", kind: "optional", cell: schedule },
    { title: "Next firing", kind: "number", cell: ({ due }) => [when(due), h("p.muted", null, dateTime(due))] },
    { title: unseen("Actions"), kind: "number optional", cell: (job) => actions(commands(job).map(([label, run, kind]) => button(label, run, { class: kind }))) },
  ];

  function rows() {
    if (soonest.items.length === 0) {
      return isFiltered
        ? empty("Nothing matches", "Give a job's whole id, a destination, or a pattern such as /queue/mail.>")
        : empty("No jobs", "A SEND with a header such as AMQ_SCHEDULED_DELAY or AMQ_SCHEDULED_CRON becomes a job.");
    }
    return [
      timeline(soonest.items, span),
      h("p.caption", null, soonest.next && `Only the soonest ${number(TIMELINE_JOBS)} jobs are drawn. `, "Pale marks are repeats. A cron job shows its next match."),
      table(columns, list.items, ({ id }) => id),
      pager(
        `Page ${trail.length}${isFiltered ? "" : `, ${plural(pulse.latest.jobs, "job")} in all`}`,
        trail.length > 1 && (() => turnTo(trail.slice(0, -1))),
        list.next !== null && (() => turnTo([...trail.filter((from) => from !== list.next), list.next]))),
    ];
  }

  return {
    title: "Jobs",
    async refresh() {
      const read = (query) => get("/jobs", { ...filter(), ...query }, page.signal);
      const from = trail.at(-1);
      const answers = await Promise.all([
        read({ from, limit: PAGE_SIZE, body_bytes: PREVIEW_BYTES }),
        read({ limit: TIMELINE_JOBS, body_bytes: 0 }),
      ]);
      if (from === trail.at(-1)) [list, soonest] = answers;
    },
    view: () => [
      heading("Jobs", soonest?.items.length > 0 &&
        button(isFiltered ? "Cancel all matching" : "Cancel all", thenRefresh(askToCancelAll, isFiltered ? filter() : { all: true }), { class: "danger" })),
      panel(null, [
        filterBox("Job id or destination", "Job id or /queue/name", find, (text) => amend({ find: text })),
        select("Due", SPAN_LABELS, within, (choice) => amend({ within: choice })),
      ], list && rows()),
    ],
  };
}

function schedule({ cron, timezone, period_ms, repeat }) {
  if (cron) return [h("code", null, cron), h("p.muted", null, timezone)];
  if (repeat === 0) return muted("Once");
  return [period_ms > 0 ? `Every ${period(period_ms)}` : "At once", h("p.muted", null, repeat < 0 ? "For ever" : `${plural(repeat + 1, "firing")} left`)];
}

function inspectJob(job, commands) {
  inspect({
    title: `Job ${job.id}`,
    content: job,
    commands,
    details: [["Next firing", dateTime(job.due)], ["Schedule", schedule(job)]],
    fetchBody: async (size, signal) => (await get("/jobs", { id: job.id, body_bytes: size }, signal)).items[0],
  });
}

function askToRun({ id, destination, cron, repeat }) {
  return ask({
    title: "Run the job now",
    text: `Send the message of job ${id} to ${destination} now? ${cron || repeat !== 0 ? "It keeps its schedule." : "That is its last firing, so the job ends."}`,
    verb: "Run now",
    perform: (_, signal) => post("/jobs/run", { id }, signal).then(() => `Ran job ${id}.`),
  });
}

function askToReschedule({ id, due }) {
  const zone = new Intl.DateTimeFormat().resolvedOptions().timeZone;
  const value = dateTime(Math.ceil(due / SECOND) * SECOND).replace(" ", "T");
  return ask({
    title: "Reschedule the job",
    text: `When should job ${id} fire next? Any repeats follow from then.`,
    fields: field("Next firing", input({ type: "datetime-local", name: "time", step: 1, value, required: true }), `In your time zone, ${zone}.`),
    verb: "Reschedule",
    async perform({ time }, signal) {
      const instant = new Date(time).getTime();
      await post("/jobs/reschedule", { id, due: String(instant) }, signal);
      return `Job ${id} is now due at ${dateTime(instant)}.`;
    },
  });
}

const cancellation = (choice) => ({
  danger: true,
  perform: async (_, signal) => `Cancelled ${plural((await post("/jobs/cancel", choice, signal)).count, "job")}.`,
});

function askToCancel({ id, destination }) {
  return ask({
    ...cancellation({ id }),
    title: "Cancel the job",
    text: `Cancel 1 job, ${id}, for ${destination}? It will never fire again.`,
    verb: "Cancel job",
  });
}

function askToCancelAll(choice) {
  const amount = async (signal) => (choice.all ? plural(pulse.latest.jobs, "job") : counted(await count("/jobs", choice, signal), "matching job"));
  return ask({
    ...cancellation(choice),
    title: "Cancel jobs",
    text: async (signal) => `Cancel ${await amount(signal)}? This cannot be undone.`,
    verb: "Cancel jobs",
  });
}
