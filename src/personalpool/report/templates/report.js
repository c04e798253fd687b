"use strict";
const PAGE = 100;
const COLUMNS = {
  id: "ID", retry_of: "Retry of", outcome: "Outcome", node: "Node", command: "Command", machine: "Machine",
  wait_seconds: "Waited (s)", run_seconds: "Ran (s)", memory_mb: "Memory (MiB)",
  requested_memory_mb: "Requested (MiB)", starts: "Starts",
};
const find = (selector) => document.querySelector(selector);
const data = JSON.parse(find("#data").textContent);
const jobs = data.jobs.map((values, place) => {
  const job = Object.fromEntries(data.keys.map((key, n) => [key, values[n]]));
  const words = [job.id, job.outcome, job.status, job.node, job.command, job.machine, job.why, job.output.stderr];
  return { ...job, place, words: words.join(" ").toLowerCase() };
});
const keys = Object.keys(COLUMNS).filter((key) => jobs.some((job) => job[key] != null || job.gaps[key]));
const isNumber = (key) => /_seconds$|_mb$|^starts$/.test(key);
let order = jobs;
let shown = PAGE;

function add(parent, tag, text = "", className = "") {
  const element = Object.assign(document.createElement(tag), { textContent: text, className });
  return parent.appendChild(element);
}

function addCell(row, job, key) {
  const gap = data.gaps[job.gaps[key]];
  let text = key.endsWith("_seconds") ? job[key]?.toFixed(1) : job[key];
  if (key === "command") text = job.short_command || text;
  const cell = add(row, "td", gap ? "–" : text ?? "", isNumber(key) ? "number" : key);
  cell.title = gap ?? job[key] ?? "";
  if (key === "outcome") cell.prepend(add(cell, "i", "", job.outcome));
}

function fittingJobs() {
  const wanted = find("#filter").value.trim().toLowerCase();
  const outcome = find("#outcome").value;
  const cause = find("#cause").value;
  return order
    .filter((job) => job.words.includes(wanted))
    .filter((job) => !outcome || job.outcome === outcome)
    .filter((job) => !cause || job.cause === Number(cause));
}

function draw() {
  const fitting = fittingJobs();
  const visible = fitting.slice(0, shown);
  const body = find("#jobs tbody");
  body.replaceChildren();
  for (const job of visible) {
    const row = add(body, "tr");
    row.dataset.job = job.place;
    row.tabIndex = 0;
    for (const key of keys) addCell(row, job, key);
  }
  const gaps = new Set(visible.flatMap((job) => Object.values(job.gaps)));
  find("#gaps").replaceChildren();
  if (gaps.size > 1) add(find("#gaps"), "p", "A dash stands for one of these. Point at it to see which.");
  for (const gap of gaps) add(find("#gaps"), "div", `– ${data.gaps[gap]}`);
  find("#count").textContent = `${fitting.length} of ${jobs.length} jobs`;
  find("#more").hidden = fitting.length <= shown;
}

// A job with no value comes last in either direction.
function sort(heading, key) {
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  for (const other of heading.parentNode.children) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  const field = key === "id" ? "place" : key;
  const collator = new Intl.Collator(undefined, { numeric: true });
  const compare = (a, b) => (typeof a === "number" ? a - b : collator.compare(a, b));
  const known = jobs.filter((job) => job[field] !== null);
  known.sort((a, b) => sign * compare(a[field], b[field]));
  order = known.concat(jobs.filter((job) => job[field] === null));
  draw();
}

function showCause(event) {
  const link = event.target.closest("[data-cause]");
  if (!link) return;
  event.preventDefault();
  find("#filter").value = find("#outcome").value = "";
  find("#cause").value = link.dataset.cause;
  draw();
  find(".filters").scrollIntoView();
}

// A node's mark has its own heading and story, since a node may have had several jobs, or none.
function openJob(event) {
  const mark = event.target.closest("[data-job], [data-node]");
  if (!mark) return;
  const job = jobs[mark.dataset.job] ?? { output: {} };
  const box = find("#job div");
  box.replaceChildren();
  add(box, "h1", mark.dataset.node ?? `${job.node ? `Node ${job.node}, job` : "Job"} ${job.id}: ${job.outcome}`);
  if (job.command) add(box, "pre", job.command);
  const why = job.why || mark.dataset.story;
  if (why) add(box, "pre", why);
  for (const [stream, text] of Object.entries(job.output)) {
    add(box, "h2", `The end of its ${stream}`);
    add(box, "pre", text);
  }
  event.preventDefault();
  find("#job").showModal();
}

for (const key of keys) {
  const heading = add(find("#jobs thead tr"), "th", "", isNumber(key) ? "number" : "");
  add(heading, "button", COLUMNS[key]).addEventListener("click", () => sort(heading, key));
}
find(".filters").addEventListener("input", () => { shown = PAGE; draw(); });
find(".filters").addEventListener("change", (event) => event.target.matches("select") && draw());
find("#more").addEventListener("click", () => { shown += 10 * PAGE; draw(); });
// After Back, the browser fills in the controls again, later than this script runs.
window.addEventListener("pageshow", () => setTimeout(draw));
document.addEventListener("click", showCause);
document.addEventListener("click", openJob);
document.addEventListener("keydown", (event) => event.key === "Enter" && openJob(event));
draw();
