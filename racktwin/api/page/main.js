// The service's page: it reads the same routes as any other client.

import { amount, chart, clock, el, number, rackMap, table } from "./draw.js";

const $ = (id) => document.getElementById(id);
const show = (id, ...nodes) => $(id).replaceChildren(...nodes.flat().filter(Boolean));
const warning = (text) => el("p", { class: "warning" }, text);
const form = $("job");
let forecasts = [];

async function call(path, method = "GET", body = undefined) {
  const request = body ? { method, headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) } : { method };
  const reply = await fetch(new URL(path, location.origin + location.pathname), request);
  const answer = await reply.json();
  if (!reply.ok && answer.detail) throw new Error(answer.detail);
  return answer;
}

const ofSite = (site, what) => call(`v1/sites/${encodeURIComponent(site.name)}/${what}`);
const lineOf = (forecast, colour, series, hours) => ({
  name: forecast.site, colour, time: forecast.time.slice(0, hours),
  ...Object.fromEntries(["mean", "low", "high"].map((key) => [key, forecast[series][key].slice(0, hours)])),
});

function siteCard(site, at) {
  const figures = {
    Load: `${number(100 * site.load)}%`, PUE: number(site.twin.pue, 2),
    Power: `${number(site.twin.facility_kw)} kW`, "g/kWh": number(site.carbon_g_per_kwh),
  };
  return el(
    "section", {}, el("h2", {}, site.name),
    el("p", { class: "quiet" }, `${site.design}: ${number(site.gpus_busy)} of ${number(site.gpus)} GPUs taken`),
    el("dl", {}, Object.entries(figures).flatMap(([name, value]) => [el("dt", {}, name), el("dd", {}, value)])),
    chart("Carbon forecast, g/kWh, with its 90% interval", [lineOf(forecasts[at], at, "carbon_g_per_kwh", 48)], [], 330, 130),
    rackMap(site.twin.racks),
  );
}

function showDevices(lists) {
  const rows = lists.flatMap((list) => list.devices.map((device) => ({ ...device, site: list.site })));
  rows.sort((a, b) => (b.risk ?? b.score) - (a.risk ?? a.score));
  const cells = rows.slice(0, 8).map((one) => [
    one.host, one.device, one.risk == null ? `score ${number(one.score, 1)}` : `${number(100 * one.risk, 1)}%`,
    one.alarm ? "drain" : "", one.reasons,
  ]);
  const notes = lists.flatMap((list) => list.warnings.map((text) => `${list.site}: ${text}`));
  if (lists.some((list) => list.simulated)) notes.unshift("These GPUs and their errors are simulated.");
  show("devices", notes.map((text) => el("p", { class: "quiet" }, text)),
    cells.length > 0 && table("Devices at risk", ["Server", "Device", "Risk", "Advice", "Why"], cells));
}

async function showBookings() {
  const [bookings, totals] = await Promise.all([call("v1/bookings?limit=20"), call("v1/savings")]);
  const button = (one, text, path, method) => el("button", {
    class: "plain", "aria-label": `${text} ${one.name ?? one.id}`,
    onclick: () => guarded("notices", async () => { await call(path, method); await refresh(); $("booked").focus(); }),
  }, text);
  const rows = bookings.map((one) => [
    one.name ?? one.id, one.site, number(one.gpus, one.gpus < 1 ? 2 : 0), clock(one.start), clock(one.end), one.state,
    amount(one.promised_co2e_kg), amount(one.achieved_co2e_kg),
    one.state === "booked" && [button(one, "Finish", `v1/bookings/${one.id}/finish`, "POST"), button(one, "Cancel", `v1/bookings/${one.id}`, "DELETE")],
  ]);
  const settled = totals.find((total) => total.state === "settled");
  const count = totals.reduce((sum, total) => sum + total.bookings, 0);
  const said = settled ? ` ${number(settled.bookings)} settled ones promised to save ${amount(settled.promised_co2e_kg)} kg CO2e, and saved ${amount(settled.achieved_co2e_kg)}.` : "";
  show("bookings", el("p", { class: "quiet" }, count ? `The latest ${rows.length} of ${number(count)}.${said}` : "Nothing is booked yet."),
    count > 0 && table("Bookings", ["Job", "Site", "GPUs", "Start", "End", "State", "Promised kg", "Saved kg", "Actions"], rows));
}

async function refresh() {
  const [health, sites] = await Promise.all([call("healthz"), call("v1/sites")]);
  forecasts = await Promise.all(sites.map((site) => ofSite(site, "forecast?hours=96")));
  $("status").textContent = `${health.now.slice(0, 16).replace("T", " ")} UTC${health.history ? ", replaying history" : ""}. Placement policy: ${health.policy}.`;
  const stale = sites.flatMap((site) => Object.entries(site.inputs).filter(([, feed]) => feed.stale || feed.error)
    .map(([kind, feed]) => warning(`${site.name}: ${kind} ${feed.stale ? "is stale" : "could not be read again"}. ${feed.error ?? ""}`)));
  show("notices", health.synthetic && warning("Inputs here are synthetic: made-up climates and grids, not any real site's."), stale);
  show("sites", sites.map(siteCard));
  if (!form.home.length) form.home.append(...sites.map((site) => el("option", { value: site.name }, site.name)));
  showDevices(await Promise.all(sites.map((site) => ofSite(site, "devices?limit=8"))));
  await showBookings();
}

function showAnswer(answer, objective) {
  if (!answer.fits) return show("answer", warning(answer.reason));
  const range = (one, name) => `${amount(one[name])} (${one[`${name}_interval`].map(amount).join(" to ")})`;
  const options = [["Recommended", answer.expected], ["Run now", answer.run_now], ...answer.runners_up.map((one) => ["Runner-up", one])];
  const rows = options.map(([what, one]) => [
    what, one.site, clock(one.start), clock(one.finish), `${number(one.gpu_cap_w)} W`,
    amount(one.energy_kwh), range(one, "co2e_kg"), `${amount(one.cost)} ${one.currency}`,
  ]);
  const at = (one) => forecasts.findIndex((forecast) => forecast.site === one.site);
  const [series, label] = { carbon: ["carbon_g_per_kwh", "Carbon, g/kWh"], cost: ["price_per_mwh", "Price per MWh"], energy: ["wet_bulb_c", "Wet bulb, °C"] }[objective];
  const hours = Math.max(36, Math.ceil((Date.parse(answer.expected.finish) - Date.parse(forecasts[0].time[0])) / 3600e3) + 6);
  const lines = forecasts.map((forecast, colour) => lineOf(forecast, colour, series, hours))
    .filter((_, index) => objective !== "cost" || forecasts[index].currency === answer.expected.currency);
  const windows = options.slice(0, 2).map(([what, one]) => ({ ...one, label: `${what}: ${one.site}`, colour: at(one) }));
  show("answer", el("p", { class: "reason" }, answer.booking_id ? "Booked. " : "", answer.reason), answer.warnings.map(warning),
    chart(label, lines, windows, $("answer").clientWidth, 230),
    table("Options", ["Option", "Site", "Start", "Finish", "Cap", "kWh", "kg CO2e (90%)", "Cost"], rows),
    el("p", {}, el("code", {}, `sbatch ${answer.sbatch}`)));
}

async function guarded(id, work) {
  try {
    await work();
  } catch (error) {
    show(id, warning(error instanceof TypeError ? "The service does not answer." : error.message));
  }
}

let asking = false;
form.onsubmit = async (event) => {
  event.preventDefault();
  if (asking) return;
  asking = true;
  await guarded("answer", async () => {
    const given = Object.fromEntries(new FormData(form));
    const job = { gpus: +given.gpus, duration_h: +given.duration_h, objective: given.objective, book: event.submitter?.value === "book" };
    for (const key of ["home", "name"]) if (given[key]) job[key] = given[key];
    if (given.within) job.deadline = new Date(Date.parse((await call("healthz")).now) + given.within * 3600e3).toISOString();
    const answer = await call("v1/recommendations", "POST", job);
    if (answer.booking_id || !forecasts.length) await refresh();
    showAnswer(answer, job.objective);
  });
  asking = false;
};

guarded("notices", refresh);
setInterval(() => document.hidden || $("bookings").contains(document.activeElement) || guarded("notices", refresh), 60e3);
