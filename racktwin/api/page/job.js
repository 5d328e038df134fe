// Advice on one job, and booking it.

import { chart, forecastLine } from "./charts.js";
import { NoAnswer, call, get, ofSite, onSubmit, readForm } from "./client.js";
import { $, el, headline, quiet, show, table, warning } from "./elements.js";
import { HOUR, Refusal, amount, clock, currency, fullClock, localised, number } from "./text.js";

const ASK = "v1/recommendations";
const COLUMNS = { Option: "", Site: "text", Start: "time", Finish: "time", "Cap, W": "figure", kWh: "figure", "kg CO2e (90%)": "figure", Cost: "figure" };
const form = $("job");

let shown = null; // The answer on the page, and the job that it is for, as JSON.
let inDoubt = null; // A request to book whose reply was lost. Sent again under its key, it books at most once.

async function forecastChart(answer, objective) {
  const names = [...form.home.options].map((option) => option.value);
  const forecasts = await Promise.all(names.map((name) => get(ofSite(name, "forecast?hours=96"))));
  const [series, label] = {
    carbon: ["carbon_g_per_kwh", "Carbon, g CO2e/kWh"],
    cost: ["price_per_mwh", `Price, ${currency(answer.expected.currency)} per MWh`],
    energy: ["wet_bulb_c", "Wet bulb outdoors, °C"],
  }[objective];
  const hours = Math.max(36, Math.ceil((Date.parse(answer.expected.finish) - Date.parse(forecasts[0].time[0])) / HOUR) + 6);
  const lines = forecasts.map((forecast, colour) => forecastLine(forecast, colour, series, hours))
    .filter((_, at) => objective !== "cost" || forecasts[at].currency === answer.expected.currency);
  const windows = Object.entries({ Recommended: answer.expected, "Run now": answer.run_now })
    .map(([name, one]) => ({ ...one, name, colour: names.indexOf(one.site) }));
  return chart(label, lines, $("answer").clientWidth, 230, { windows });
}

function showAnswer(answer, job, question = null) {
  shown = { answer, job: JSON.stringify(job) };
  $("book").ariaDisabled = !!answer.booking_id;
  const deadline = quiet(job.deadline ? `Deadline: ${fullClock(job.deadline)}.` : "No deadline.");
  if (!answer.fits) return show("answer", warning(localised(answer.reason)), deadline);
  const options = [["Recommended", answer.expected], ["Run now", answer.run_now], ...answer.runners_up.map((one) => ["Runner-up", one])];
  const rows = options.map(([what, one]) => [
    what, one.site, clock(one.start), clock(one.finish), number(one.gpu_cap_w), amount(one.energy_kwh),
    `${amount(one.co2e_kg)} (${one.co2e_kg_interval.map(amount).join(" to ")})`, `${amount(one.cost)} ${currency(one.currency)}`,
  ]);
  const plot = el("div", {});
  show("answer", question && warning(question), headline(answer.booking_id ? "Booked. " : "", localised(answer.reason)), deadline,
    answer.warnings.map((text) => warning(text)), plot, table("Options", COLUMNS, rows), el("p", {}, el("code", {}, `sbatch ${answer.sbatch}`)));
  // The answer stands without its chart: Book must not wait for one, nor seem to have failed for the lack of one.
  forecastChart(answer, job.objective)
    .catch(() => [quiet("The forecasts could not be loaded.")])
    .then((drawn) => plot.append(...drawn.filter(Boolean)));
}

async function book(job) {
  const text = JSON.stringify(job);
  if (inDoubt && inDoubt.job !== text) {
    await call(ASK, "DELETE", undefined, inDoubt.headers);
    inDoubt = null;
  }
  const offer = shown?.job === text && shown.answer.offer;
  const key = crypto.getRandomValues(new BigUint64Array(2)).join("-");
  inDoubt ??= { job: text, headers: { "Idempotency-Key": key, ...(offer && { "If-Match": offer }) } };
  try {
    const reply = await call(ASK, "POST", { ...job, book: true }, inDoubt.headers);
    inDoubt = null;
    return reply;
  } catch (error) {
    if (!(error instanceof NoAnswer)) throw error;
    throw new Refusal(`${error.message} The job may have been booked. Press Book again to find out: it will not be booked twice.`);
  }
}

// Keeps the answer true when its booking is cancelled, finished or moved, here or by another client.
export async function followBooking() {
  const answer = shown?.answer;
  if (!answer?.booking_id) return;
  const booking = await get(`v1/bookings/${answer.booking_id}`);
  if (shown?.answer !== answer) return;
  if (booking.state !== "booked") {
    show("answer", headline(booking.state === "cancelled" ? "This booking is cancelled, and saves nothing." : "This booking is finished."));
    shown = null;
    $("book").ariaDisabled = false;
  } else if (booking.start !== answer.start || booking.site !== answer.site) {
    show("answer", headline(`This booking has moved to ${booking.site}, from ${clock(booking.start)}.`));
  }
}

export function setUpJob(refresh) {
  form.oninput = () => {
    shown = null;
    $("book").ariaDisabled = false;
    show("answer");
  };
  onSubmit(form, "answer", async (pressed) => {
    if (pressed === "book" && shown?.answer.booking_id) return;
    const job = await readForm(form);
    const { answer, status } = pressed === "book" ? await book(job) : await call(ASK, "POST", job);
    const gone = status === 412 && "The offer that you saw is gone, so nothing is booked. Book this one in its place? Then press Book again.";
    showAnswer(answer, job, gone);
    if (pressed === "book") refresh();
  });
}
