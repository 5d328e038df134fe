// Elements, tables and charts. Text only ever becomes text nodes, so no name can become markup.

const SVG = ["svg", "path", "rect", "line", "text"];
const COLOURS = ["#0072b2", "#b84f00", "#007a59", "#a8507f", "#555555"];
const HOUR = 3600e3;

export const number = (value, digits = 0) =>
  value == null ? "–" : value.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits });
export const amount = (value) => number(value, Math.abs(value) >= 100 ? 0 : Math.abs(value) >= 1 ? 1 : 2);
export const clock = (time) => new Date(time).toISOString().slice(5, 16).replace("T", " ");

export function el(tag, attributes, ...children) {
  const node = SVG.includes(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(node.style, value);
    else if (name === "onclick") node.onclick = value;
    else node.setAttribute(name, value);
  }
  node.append(...children.flat().filter((child) => child != null && child !== false));
  return node;
}

export function table(label, columns, rows) {
  const head = el("thead", {}, el("tr", {}, columns.map((name) => el("th", { scope: "col" }, name))));
  const body = el("tbody", {}, rows.map((row) => el("tr", {}, row.map((cell) => el("td", {}, cell)))));
  return el("div", { class: "scroll", tabindex: 0, role: "region", "aria-label": label }, el("table", {}, head, body));
}

// Lines are {name, colour (a number), time, mean, low, high}; windows are {label, start, finish, colour}.
export function chart(label, lines, windows, width, height) {
  const [left, bottom, top] = [36, 18, windows.length ? 30 : 6];
  const first = Date.parse(lines[0].time[0]);
  const span = lines[0].time.length * HOUR;
  const all = lines.flatMap((line) => [...line.low, ...line.high]);
  const [low, high] = [Math.min(0, ...all), Math.max(...all, 1)];
  const x = (time) => left + (width - left) * Math.min(Math.max((time - first) / span, 0), 1);
  const y = (value) => top + ((height - bottom - top) * (high - value)) / (high - low);
  const points = (values) => values.map((value, hour) => `${x(first + (hour + 0.5) * HOUR)},${y(value)}`);
  const colour = (one) => COLOURS[one.colour % COLOURS.length];
  const parts = [];
  const step = 10 ** Math.floor(Math.log10(high - low)) * ((high - low) / 10 ** Math.floor(Math.log10(high - low)) > 4 ? 2 : 1);
  for (let value = Math.ceil(low / step) * step; value <= high; value += step) {
    parts.push(el("line", { x1: left, x2: width, y1: y(value), y2: y(value), stroke: "#e8ebf0" }));
    parts.push(el("text", { x: left - 5, y: y(value) + 4, "text-anchor": "end" }, number(value)));
  }
  const every = HOUR * ([6, 12, 24].find((hours) => (width * hours * HOUR) / span > 90) ?? 48);
  for (let time = Math.ceil(first / every) * every; x(time) < width - 34; time += every)
    parts.push(el("text", { x: x(time), y: height - 3, "text-anchor": "middle" }, clock(time)));
  windows.forEach((one, row) => {
    const [from, to] = [x(Date.parse(one.start)), x(Date.parse(one.finish))];
    const box = { x: from, y: 14 * row, width: Math.max(to - from, 2), height: height - bottom - 14 * row };
    parts.push(el("rect", { ...box, fill: colour(one), opacity: row ? 0.1 : 0.25, class: "window" }));
    const late = from > width / 2;
    parts.push(el("text", { x: late ? to - 3 : from + 3, y: 14 * row + 11, "text-anchor": late ? "end" : "start" }, one.label));
  });
  for (const line of lines) {
    const band = `M${[...points(line.high), ...points(line.low).reverse()].join("L")}Z`;
    parts.push(el("path", { d: band, fill: colour(line), opacity: lines.length > 1 ? 0.06 : 0.15 }));
    parts.push(el("path", { d: `M${points(line.mean).join("L")}`, fill: "none", stroke: colour(line), "stroke-width": 2 }));
  }
  const names = lines.map((line) => el("span", { style: { color: colour(line) } }, line.name));
  return [
    el("p", { class: "quiet" }, label),
    lines.length > 1 && el("div", { class: "legend" }, names),
    el("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label }, parts),
  ];
}

export function rackMap(racks) {
  const degrees = racks.map((rack) => rack.max_gpu_c);
  const label = `Racks by their hottest GPU: ${number(Math.min(...degrees))} to ${number(Math.max(...degrees))} °C`;
  const cells = racks.map((rack) => {
    const heat = Math.min(Math.max((rack.max_gpu_c - 25) / 60, 0), 1);
    const title = `Rack ${rack.rack}: ${rack.max_gpu_c} °C, ${rack.mean_kw} kW`;
    return el("div", { title, style: { background: `hsl(${55 - 55 * heat} 95% ${85 - 50 * heat}%)` } });
  });
  return [el("p", { class: "quiet" }, label), el("div", { class: "racks", role: "img", "aria-label": label }, cells)];
}
