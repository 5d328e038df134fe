// The dispatch policy's advice on a site's queue, and the plan for a grid request.

import { chart } from "./charts.js";
import { get, newestOnly, ofSite, onSubmit, readForm } from "./client.js";
import { $, headline, quiet, searchedTable, show, warning } from "./elements.js";
import { Refusal, clock, gpuCount, number } from "./text.js";

const ACTIONS = { start: "start", wait: "wait", hold: "hold back", run: "keep running", preempt: "pre-empt", leave: "leave alone" };
const COLUMNS = { Job: "text", User: "text", Order: "figure", GPUs: "figure", Advice: "", "Cap, W": "figure", Why: "text" };
const [form, newest] = [$("request"), newestOnly()];
const showJobs = searchedTable("queue", $("queue-search"), "jobs", COLUMNS);
const showLinks = searchedTable("links", $("congestion-search"), "links", { Link: "text", Saturated: "", "Load now": "figure", "Jobs on it": "text" });
const showSlowed = searchedTable("slowed", $("congestion-search"), "slowed jobs", { Job: "text", User: "text", GPUs: "figure", "Speed now": "figure", Expected: "figure", Chance: "figure" });
let request = null; // The grid request that was last planned for, as the service's parameters.

function powerChart(advice) {
  const steps = advice.timeline;
  const times = steps.flatMap((step) => [0, 1000 * step.seconds].map((after) => Date.parse(step.time) + after));
  const line = (name, colour, key) => ({ name, colour, times, mean: steps.flatMap((step) => [step[key], step[key]]), dashed: key === "limit_kw" });
  const limit = steps.some((step) => step.limit_kw != null) ? [line("Limit", 1, "limit_kw")] : [];
  const lines = [line("Without advice", 4, "as_is_kw"), line("As advised", 0, "advised_kw"), ...limit];
  return chart("Grid power, kW, if no other job comes and each runs to its time limit", lines, $("plan").clientWidth, 190);
}

function row(job) {
  const then = job.in_request;
  const later = then ? ` As the request begins: ${ACTIONS[then.action]}${then.gpu_cap_w ? ` at ${number(then.gpu_cap_w)} W` : ""}.` : "";
  const gpus = gpuCount(job.gpus) + (job.tasks > 1 ? ` × ${number(job.tasks)}` : "");
  return [`${job.id} ${job.name}`, job.user, number(job.position), gpus, ACTIONS[job.action], number(job.gpu_cap_w), job.reason + later];
}

const percent = (share) => (share == null ? number(null) : `${number(100 * share)}%`);
const when = (link) => (link.saturated ? "now" : `in hour ${link.from_hour + 1}`);

function drawCongestion(forecast) {
  $("congestion").hidden = !forecast;
  $("congestion-search").closest(".fields").hidden = !forecast?.links.length && !forecast?.jobs.length;
  show("congestion-verdict", forecast && [headline(forecast.verdict), quiet("Simulated without advice, if no other job comes. Contention between jobs has not been held against a measurement.")]);
  showLinks(forecast?.links.map((link) => [link.link, when(link), percent(link.load), link.jobs.join(", ")]) ?? []);
  showSlowed(forecast?.jobs.map((job) => [job.id, job.user, gpuCount(job.gpus), ...[job.speed, job.expected_speed, job.chance].map(percent)]) ?? []);
}

function draw(advice, ...said) {
  drawCongestion(advice?.congestion);
  $("queue-search").closest(".fields").hidden = !advice?.jobs.length;
  showJobs(advice?.jobs.map(row) ?? [], advice && "No job with GPUs runs or waits.");
  show("plan", said);
}

async function plan() {
  const advice = await newest(get(ofSite(form.site.value, `queue?${new URLSearchParams(request ?? {})}`)));
  const span = advice.request ? ` The request lasts from ${clock(advice.request.start)} to ${clock(advice.request.end)}, and is only planned here.` : "";
  draw(advice, headline(advice.verdict), quiet(`Simulated for the queue of ${clock(advice.reported)}, as LLM training, which draws more than the mixed load on the site's card. Dispatch policy: ${advice.policy}.${span}`),
    advice.warnings.map((text) => warning(text)), powerChart(advice));
}

export async function showQueue(sites, now) {
  if (form.ariaBusy === "true") return;
  if (request?.start && Date.parse(request.start) + 60e3 * request.minutes <= Date.parse(now)) request = null;
  if (sites.find((site) => site.name === form.site.value).queue_reported) return plan();
  draw(null, quiet(`No queue has been reported for ${form.site.value}. Run racktwin watch beside its Slurm.`));
}

export function setUpQueue() {
  form.site.onchange = () => form.requestSubmit();
  onSubmit(form, "plan", async () => {
    request = null;
    draw(null);
    const { limit_kw, minutes = 60, start } = await readForm(form);
    if (start && !limit_kw) throw new Refusal("Give the grid request's kW, or leave From empty.");
    request = limit_kw ? { limit_kw, minutes, ...(start && { start: start.toISOString() }) } : null;
    await plan().catch((error) => ((request = null), Promise.reject(error)));
  });
}
