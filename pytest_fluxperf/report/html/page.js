"use strict";

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
// Plotly reads tags and entities in its labels.
const plain = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
// Plotly has no time zones, and shows a date as it is written.
const local = (seconds) => new Date((Math.floor(seconds) - new Date(seconds * 1000).getTimezoneOffset() * 60) * 1000).toISOString();
const timeUnit = (seconds) => (seconds > 7200 ? ["hours", 3600] : seconds > 300 ? ["minutes", 60] : ["seconds", 1]);
const percent = (share) => `${share > 0 ? "+" : ""}${(share * 100).toFixed(1)}%`;

const axis = (more) => ({ gridcolor: colour("rule"), zeroline: false, automargin: true, ...more });
const titled = (text) => ({ text, standoff: 6, font: { size: 11 } });
const line = (name, x, y, style, more) => ({
  name, x, y, mode: x.length > 1 ? "lines" : "markers", line: { width: 1.5, ...style }, ...more,
});
const dots = (name, x, y, marker, more) => ({ name, x, y, mode: "markers", marker, cliponaxis: false, ...more });
const upright = (x, shade) => ({
  type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line: { color: shade, width: 1.5, dash: "dot" },
});

function band(x, middle, widths, more) {
  const edge = (sign) => middle.map((value, at) => value + sign * widths[at]);
  const common = { hoverinfo: "skip", legendgroup: "band", ...more };
  return [
    line("band", x, edge(-1), { width: 0 }, { ...common, showlegend: false }),
    line("band", x, edge(1), { width: 0 }, { ...common, fill: "tonexty", fillcolor: colour("band") }),
  ];
}

function curve({ points: [x = [], y = []], band: [steps, baseline, widths], firstBad, names: [own, other] }) {
  const run = { color: colour("run") };
  const traces = [line(plain(own), x, y, run)];
  const layout = { xaxis: axis({ title: titled("step") }), yaxis: axis(), shapes: [] };
  if (steps) {
    traces.unshift(...band(steps, baseline, widths), line(plain(other), steps, baseline, { color: colour("quiet"), width: 1 }));
  }
  if (steps && widths.every((width) => width > 0)) {
    // A band of 2% is a hairline on a falling curve, so the distance from the baseline has a panel of its own.
    const relative = baseline.every((value, at) => Math.abs(value) > widths[at]);
    const scale = baseline.map((value) => (relative ? Math.abs(value) / 100 : 1));
    const places = new Map(steps.map((step, at) => [step, at]));
    const distance = x.map((step, at) => {
      const place = places.get(step);
      return y[at] === null || place === undefined ? null : (y[at] - baseline[place]) / scale[place];
    });
    const below = { yaxis: "y2", showlegend: false };
    traces.push(...band(steps, steps.map(() => 0), widths.map((width, at) => width / scale[at]), below));
    traces.push(line("distance", x, distance, run, below));
    layout.yaxis.domain = [0.42, 1];
    layout.yaxis2 = axis({ domain: [0, 0.34], ticksuffix: relative ? "%" : "", hoverformat: "+.3~g", nticks: 5, title: titled("distance") });
    layout.xaxis.anchor = "y2";
  }
  if (firstBad !== null) {
    const late = firstBad > (steps ?? x).at(-1) / 2;
    layout.shapes.push(upright(firstBad, colour("failed")));
    layout.annotations = [{
      text: `first bad step: ${firstBad}`, x: firstBad, yref: "paper", y: 1, showarrow: false, bgcolor: colour("paper"),
      xanchor: late ? "right" : "left", xshift: late ? -3 : 3, yanchor: "top", font: { color: colour("failed") },
    }];
  }
  return [traces, layout];
}

function steps({ points: [x, y], window, stalls: [stallSteps, stallSeconds] }) {
  const traces = [line("step time", x, y, { color: colour("run") }, { showlegend: false })];
  const sorted = y.filter((seconds) => seconds > 0).sort((a, b) => a - b);
  // A first step that compiles would flatten all the others.
  const wide = sorted.at(-1) > 5 * sorted[sorted.length >> 1];
  const yaxis = axis(wide ? { type: "log", tickformat: ".3~g", dtick: sorted.at(-1) > 1000 * sorted[0] ? 1 : "D2" } : { rangemode: "tozero" });
  const span = (name, x0, x1, fillcolor) => ({
    type: "rect", name, showlegend: true, x0, x1, yref: "paper", y0: 0, y1: 1, fillcolor, line: { width: 0 }, layer: "below",
  });
  const shapes = [];
  if (window) {
    if (window[0] > x[0]) shapes.push(span("warm-up", x[0] - 0.5, window[0] - 0.5, colour("band")));
    shapes.push(span(`window ${window[0]} to ${window[1]}`, window[0] - 0.5, window[1] + 0.5, colour("window")));
  }
  if (stallSteps) {
    const marker = { color: colour("xfailed"), size: 9, symbol: "circle-open", line: { width: 2 } };
    traces.push(dots("stalls", stallSteps, stallSeconds, marker));
  }
  return [traces, { xaxis: axis({ title: titled("step") }), yaxis, shapes }];
}

function rounds({ verdict, change, low, high, resolve, changes }) {
  const x = changes.map((_, at) => at + 1);
  const edges = [0.5, x.length + 0.5];
  const level = (name, share, style, more) => line(name, edges, [share * 100, share * 100], style, { hoverinfo: "skip", ...more });
  const shade = colour({ slower: "failed", undecided: "xfailed" }[verdict] ?? "passed");
  const traces = [
    level("no change", 0, { color: colour("quiet"), width: 1 }, { showlegend: false }),
    level(`to find: ${percent(-resolve)}`, -resolve, { color: colour("quiet"), dash: "dash", width: 1 }),
    level(`${verdict}: ${percent(change)}`, change, { color: shade, width: 2 }),
    dots("round", x, changes.map((share) => share * 100), { color: colour("run"), size: 8 }),
  ];
  if (low !== null) {
    const name = `${percent(low)} to ${percent(high)}`;
    const common = { legendgroup: "interval" };
    traces.unshift(level(name, low, { width: 0 }, { ...common, showlegend: false }), level(name, high, { width: 0 }, { ...common, fill: "tonexty", fillcolor: colour("band") }));
  }
  const xaxis = axis({ title: titled("round"), range: edges, ...(x.length <= 20 && { dtick: 1 }) });
  return [traces, { xaxis, yaxis: axis({ ticksuffix: "%", hoverformat: "+.2f" }) }];
}

function bars({ bars: [names, before, after], names: [other, own] }) {
  const side = (name, x, color) => ({ type: "bar", orientation: "h", name: plain(name), x, y: names.map(plain), marker: { color } });
  const xaxis = axis({ title: titled("milliseconds a step"), hoverformat: ".3~g" });
  const yaxis = axis({ type: "category", autorange: "reversed", showgrid: false, ticksuffix: " " });
  return [[side(other, before, colour("quiet")), side(own, after, colour("run"))], { xaxis, yaxis, hovermode: "y unified" }];
}

function distances([names, values, limits]) {
  const x = names.map((_, at) => at + 1);
  // Equal tensors have no place on a logarithmic axis, so they lie on a line of their own below the rest.
  const y = values.map((value) => Math.max(value, 1e-9));
  const first = values.findIndex((value, at) => value > limits[at]);
  const hover = { text: names.map((name, at) => `${plain(name)}<br>${values[at] ? values[at].toPrecision(2) : "equal"}`), hoverinfo: "text" };
  const colours = values.map((value, at) => colour(value > limits[at] ? "failed" : "run"));
  const traces = [
    line("limit for rounding", x, limits, { color: colour("quiet"), dash: "dash", width: 1, shape: "hvh" }, { hoverinfo: "skip" }),
    dots("distance", x, y, { color: colours, size: 5 }, { ...hover, showlegend: false }),
  ];
  const ticks = { tickvals: [1e-9, 1e-6, 1e-4, 1e-2, 1], ticktext: ["equal", "1e-6", "1e-4", "1%", "100%"] };
  const layout = { xaxis: axis({ showticklabels: false, showgrid: false }), yaxis: axis({ type: "log", range: [-9.5, 1.5], ...ticks }), hovermode: "closest" };
  if (first >= 0) {
    const late = first > x.length / 2;
    layout.shapes = [upright(x[first], colour("failed"))];
    layout.annotations = [{
      text: plain(names[first]), x: x[first], yref: "paper", y: 1, showarrow: false, bgcolor: colour("paper"),
      xanchor: late ? "right" : "left", xshift: late ? -3 : 3, yanchor: "top", font: { color: colour("failed") },
    }];
  }
  return [traces, layout];
}

const DEVICE_COLOURS = ["#3b82f6", "#10a37f", "#8b5cf6", "#0ea5c6", "#d16ba5", "#7f9c2a", "#a47551", "#7c8796"];

function devices(all) {
  const whole = Math.max(...all.map((device) => device.seconds.at(-1)));
  const [unit, length] = timeUnit(whole);
  const panels = { use_percent: "use, %", memory_gb: "memory, GB", clock_mhz: "clock, MHz", temperature_c: "temperature, °C" };
  const marks = {
    clock_mhz: ["throttled", { color: colour("failed"), size: 6, symbol: "x" }],
    memory_gb: ["shared", { color: colour("xfailed"), size: 6, symbol: "diamond" }],
  };
  const traces = [];
  const layout = { height: 400, grid: { rows: 2, columns: 2, pattern: "independent", xgap: 0.14, ygap: 0.2 }, hovermode: "closest" };
  Object.entries(panels).forEach(([key, title], place) => {
    const number = place ? place + 1 : "";
    const axes = { xaxis: `x${number}`, yaxis: `y${number}` };
    layout[`xaxis${number}`] = axis({ ...(place && { matches: "x" }), ...(place > 1 && { title: titled(`${unit} since the start`) }) });
    layout[`yaxis${number}`] = axis({ title: titled(title), rangemode: key === "temperature_c" ? "normal" : "tozero" });
    all.forEach((device, at) => {
      // An NPU's clock is not in every sample.
      const known = [...device.seconds.keys()].filter((span) => device[key][span] !== null);
      const style = { color: DEVICE_COLOURS[at % DEVICE_COLOURS.length], dash: at < DEVICE_COLOURS.length ? "solid" : "dot" };
      const [x, y] = [known.map((span) => device.seconds[span] / length), known.map((span) => device[key][span])];
      traces.push(line(plain(device.name), x, y, style, { ...axes, marker: { color: style.color }, legendgroup: `${at}`, showlegend: !place }));
    });
    const [name, marker] = marks[key] ?? [];
    const marked = all.flatMap((device) => (device[name] ?? []).map((span) => [device.seconds[span] / length, device[key][span] ?? 0, plain(device.name)]));
    const column = (at) => marked.map((row) => row[at]);
    if (marked.length) traces.push(dots(name, column(0), column(1), marker, { ...axes, text: column(2) }));
  });
  return [traces, layout];
}

function trend({ times, values, commits, failed, limit, shifts }) {
  const x = times.map(local);
  const text = commits.map((commit) => plain(commit ?? ""));
  const traces = [
    line("run", x, values, { color: colour("run"), width: 1 }, { mode: "lines+markers", marker: { size: 4 }, text, showlegend: false }),
  ];
  const shapes = [];
  const measured = failed.filter((at) => values[at] !== null);
  if (measured.length) {
    const marker = { color: colour("failed"), size: 7 };
    traces.push(dots("failed", measured.map((at) => x[at]), measured.map((at) => values[at]), marker, { hoverinfo: "skip" }));
  }
  failed.filter((at) => values[at] === null).forEach((at, index) => {
    shapes.push({ ...upright(x[at], colour("failed")), name: "broke", showlegend: index === 0 });
  });
  if (limit !== null) {
    const style = { color: colour("quiet"), dash: "dash", width: 1 };
    traces.push(line("limit", [x[0], x.at(-1)], [limit, limit], style, { hoverinfo: "skip" }));
  }
  const end = (shift) => (shift.drift ? shift.latest : shift.night);
  shifts.forEach((shift, at) => {
    const corners = [at ? end(shifts[at - 1]) : times[0], shift.night, end(shift), shifts[at + 1]?.night ?? times.at(-1)];
    const size = shift.before ? ` ${percent((shift.after - shift.before) / Math.abs(shift.before))}` : "";
    const levels = [shift.before, shift.before, shift.after, shift.after];
    const style = { color: colour("xfailed"), width: 2 };
    traces.push(line((shift.drift ? "drift" : "step") + size, corners.map(local), levels, style, { hoverinfo: "skip" }));
  });
  return [traces, { xaxis: axis({ type: "date" }), yaxis: axis(), shapes }];
}

function timeline({ lanes, bars }) {
  const whole = bars.reduce((latest, bar) => Math.max(latest, bar.until), 0);
  const [unit, length] = timeUnit(whole);
  const traces = [...new Set(bars.map((bar) => bar.outcome))].map((outcome) => {
    const own = bars.filter((bar) => bar.outcome === outcome);
    const long = (bar) => bar.until - bar.since > whole / 20;
    return {
      type: "bar", orientation: "h", name: outcome,
      base: own.map((bar) => bar.since / length),
      x: own.map((bar) => (bar.until - bar.since) / length),
      y: own.map((bar) => bar.lane + (bar.lanes - 1) / 2),
      width: own.map((bar) => bar.lanes - 0.2),
      text: own.map((bar) => (long(bar) ? plain(bar.name) : "")),
      textposition: "inside", insidetextanchor: "middle", textangle: 0, textfont: { color: colour("paper") },
      hovertext: own.map((bar) => `${plain(bar.name)}<br>${((bar.until - bar.since) / length).toPrecision(3)} ${unit}`),
      hoverinfo: "text",
      customdata: own.map((bar) => bar.anchor),
      marker: { color: colour(outcome), opacity: 0.85, line: { color: colour("paper"), width: bars.length > 200 ? 0 : 1 } },
    };
  });
  const yaxis = axis({ tickvals: [...lanes.keys()], ticktext: lanes.map(plain), range: [lanes.length - 0.5, -0.5], showgrid: false, ticksuffix: " ", ticklabelstandoff: 6 });
  const height = 80 + lanes.length * (lanes.length > 16 ? 15 : 28);
  return [traces, { barmode: "overlay", hovermode: "closest", height, xaxis: axis({ title: titled(unit) }), yaxis }];
}

async function draw(element) {
  const [traces, layout] = { curve, steps, rounds, bars, distances, devices, trend, timeline }[element.dataset.kind](JSON.parse(element.dataset.values));
  const common = {
    height: 270, margin: { l: 44, r: 10, t: 26, b: 34 }, paper_bgcolor: colour("paper"), plot_bgcolor: colour("paper"),
    font: { color: colour("quiet"), size: 11, family: getComputedStyle(document.body).fontFamily },
    hovermode: "x unified", showlegend: true,
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", traceorder: "normal" },
  };
  await Plotly.newPlot(element, traces, { ...common, ...layout }, { responsive: true, displayModeBar: false });
  element.on("plotly_click", ({ points: [point] }) => point.customdata && (location.hash = point.customdata));
  element.classList.add("drawn");
}

async function loadLibrary(packed) {
  const text = atob(packed.textContent);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  const source = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).blob();
  const script = document.createElement("script");
  script.src = URL.createObjectURL(new Blob([source], { type: "text/javascript;charset=utf-8" }));
  await new Promise((onload, onerror) => document.head.append(Object.assign(script, { onload, onerror })));
}

// Only what comes into view is drawn, so a thousand cases open as quickly as ten.
function drawWhenSeen(library) {
  const observer = new IntersectionObserver((entries) => {
    for (const { target, isIntersecting } of entries) {
      if (!isIntersecting) continue;
      observer.unobserve(target);
      library.then(() => draw(target));
    }
  }, { rootMargin: "400px" });
  const watch = (charts) => charts.forEach((chart) => chart.classList.contains("drawn") || observer.observe(chart));
  watch(document.querySelectorAll("section > figure .chart, .case[open] .chart"));
  document.addEventListener("toggle", ({ target }) => target.open && watch(target.querySelectorAll(".chart")), true);
}

function filter() {
  const words = search.value.toLowerCase().split(/\s+/);
  for (const entry of document.querySelectorAll(".case, section > .scroll tbody tr, .verdicts tbody tr")) {
    const text = (entry.matches(".case") ? entry.firstElementChild : entry).textContent.toLowerCase();
    entry.hidden = !words.every((word) => text.includes(word));
  }
}

function reveal(hash) {
  const target = document.getElementById(hash.slice(1));
  if (target?.matches(".case")) {
    Object.assign(target, { open: true, hidden: false });
    target.scrollIntoView();
  }
}

const search = document.querySelector("nav input");
search?.addEventListener("input", filter);
addEventListener("hashchange", () => reveal(location.hash));
// A second click on one link changes no hash.
addEventListener("click", ({ target }) => target.matches("a.id") && reveal(target.hash));
const packed = document.getElementById("library");
if (packed) {
  document.body.classList.add("drawing");
  drawWhenSeen(loadLibrary(packed));
}
reveal(location.hash);
