// One function for each chart. It takes plain values and gives Plotly's traces and layout.
"use strict";

const COLOURS = ["#2563eb", "#0d9488", "#9333ea", "#db2777", "#65a30d", "#0891b2"];
const GREY = "#8b95a7";
const ORANGE = "#ea7a1c";
const HEAT = [[0, "#e3f4ef"], [0.5, "#fbdc9a"], [1, "#ee8468"]];

// Plotly reads a little HTML in labels, so every name passes through this.
const label = (name) => name.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const tick = (name) => label(name.length > 56 ? `${name.slice(0, 27)}…${name.slice(-28)}` : name);
const device = (gpu) => (gpu === "cpu" ? "CPU (no GPU)" : gpu);
const count = (number) => number.toLocaleString("en-US");
const figure = (number) => (number < 100 ? number.toPrecision(3) : count(Math.round(number)));
const named = ({ op, workload }) => (op === workload ? op : `${op} ${workload}`);
const percent = (share) => `${(100 * share).toFixed(0)}%`;
const loss = (ratio) => `${ratio < 0.9995 ? "−" : "+"}${Math.abs(100 * ratio - 100).toFixed(ratio < 2 ? 1 : 0)}%`;
const indices = (list) => list.map((_, index) => index);

// Rows and columns are placed by number, since names may repeat or look like numbers or dates.
const namedAxis = (names, more) => ({
  tickvals: indices(names), ticktext: names.map(tick), showgrid: false, fixedrange: true, ...more,
});
const downwards = (names) => ({ range: [names.length - 0.5, -0.5] });
const title = (text) => ({ title: { text: label(text), standoff: 8 } });

// Plotly's own labels on a log axis run into each other once it spans a decade or so.
function timeAxis(text, times) {
  const decades = times.filter((time) => time > 0).map(Math.log10);
  const [low, high] = [Math.min(...decades), Math.max(...decades)];
  const axis = { type: "log", exponentformat: "none", ...title(text) };
  if (!(high - low > 0.6)) return axis;
  const steps = high - low > 4 ? [1] : high - low > 2.5 ? [1, 3] : [1, 2, 5];
  const powers = Array.from({ length: Math.ceil(high - low) + 2 }, (_, index) => 10 ** (Math.floor(low) + index));
  const tickvals = powers.flatMap((power) => steps.map((step) => step * power));
  return { ...axis, tickvals, ticktext: tickvals.map(count) };
}

function winnersChart(winners, gpus) {
  const names = winners.map((row, index) => {
    const [name, before] = [named(row), winners[index - 1]];
    return before?.op === row.op && before.workload === row.workload ? "" : name;
  });
  const marks = (name, key, marker, chosen = () => true) => {
    const y = indices(winners).filter((index) => winners[index][key] !== null && chosen(winners[index]));
    const hovertext = y.map((index) => label(`${name}: ${figure(winners[index][key])} µs`));
    const x = y.map((index) => winners[index][key]);
    return { name: label(name), x, y, marker, hovertext, mode: "markers", hoverinfo: "text" };
  };
  const spans = {
    x: winners.flatMap((row) => [row.floor_us ?? row.time_us, row.baseline_us ?? row.time_us, null]),
    y: winners.flatMap((_, index) => [index, index, null]),
    mode: "lines", line: { color: "#d5dae3", width: 2 }, showlegend: false, hoverinfo: "skip",
  };
  const dots = [...gpus, "cpu"].map((gpu, index) => {
    const color = gpu === "cpu" ? GREY : COLOURS[index % COLOURS.length];
    return marks(device(gpu), "time_us", { color, size: 11 }, (row) => row.gpu === gpu);
  });
  const summaries = winners.map((row) => [
    `${figure(row.time_us)} µs${row.gpu === "cpu" ? " on the CPU" : ""}`,
    row.baseline ? row.variant : row.speedup && `${row.speedup.toFixed(1)}× ${row.baseline_variant}'s speed`,
    row.floor_ratio && `${row.floor_ratio.toFixed(2)}× floor`,
  ].filter(Boolean).join(" · "));
  const starts = indices(names).filter((index) => names[index]);
  const bands = starts.map((start, index) => ({
    type: "rect", xref: "paper", x0: 0, x1: 1, y0: start - 0.5, y1: (starts[index + 1] ?? names.length) - 0.5,
    fillcolor: "rgba(140, 150, 170, 0.09)", line: { width: 0 }, layer: "below",
  })).filter((_, index) => index % 2 === 0);
  const traces = [
    spans, ...dots,
    marks("baseline", "baseline_us", { symbol: "diamond-open", size: 9, color: ORANGE, line: { width: 2 } }),
    marks("floor", "floor_us", { symbol: "line-ns-open", size: 15, color: "#111827", line: { width: 1.5 } }),
    { x: [null], y: [0], yaxis: "y2", showlegend: false },
  ];
  const height = 84 + 22 * winners.length;
  return [traces.filter((trace) => trace.x.length), {
    height, margin: { l: 10, r: 10, t: 72, b: 12 }, shapes: bands, showlegend: true,
    legend: { orientation: "h", x: 0, xref: "container", y: 1, yref: "container", yanchor: "top" },
    xaxis: { ...timeAxis("µs", traces.flatMap((trace) => trace.x)), side: "top" },
    yaxis: namedAxis(names, downwards(names)),
    yaxis2: namedAxis(summaries, { ...downwards(names), overlaying: "y", side: "right", ...AXIS, showgrid: false }),
  }];
}

// Cells that have no value stay blank, but for their text.
function heatMap(xs, ys, z, text, zmax) {
  const annotations = z.flatMap((row, y) =>
    row.flatMap((value, x) => (value === null && text[y][x] ? [{ x, y, text: text[y][x], showarrow: false }] : [])));
  return [[{
    type: "heatmap", x: indices(xs), y: indices(ys), z, zmin: 0, zmax, colorscale: HEAT, showscale: false,
    text: text.map((row, y) => row.map((cell, x) => (z[y][x] === null ? "" : cell))),
    texttemplate: "%{text}", textfont: { color: "#1f2937", size: xs.length > 9 || ys.length > 14 ? 9 : 13 },
    hoverinfo: "text", hoverongaps: false, xgap: 2, ygap: 2,
  }], annotations];
}

function lossesChart(losses) {
  const [rows, columns] = ["tuned_on", "run_on"].map((key) => [...new Set(losses.map((cell) => cell[key]))]);
  const cells = rows.map((gpu) => losses.filter((cell) => cell.tuned_on === gpu));
  const z = cells.map((row) => row.map((cell) => cell.time_ratio && Math.log(cell.time_ratio)));
  const text = cells.map((row) => row.map((cell) => {
    if (cell.tuned_on === cell.run_on) return `${figure(cell.time_us)} µs`;
    return cell.status === "ok" ? loss(cell.time_ratio) : label(cell.status);
  }));
  const [traces, annotations] = heatMap(columns, rows, z, text, Math.max(Math.log(1.25), ...z.flat()));
  return [traces, {
    annotations,
    xaxis: namedAxis(columns, title("run on")),
    yaxis: namedAxis(rows, { ...title("tuned on"), ...downwards(rows) }),
  }];
}

function agreementChart(cloud, pair) {
  const [x, y] = [pair.gpu_a, pair.gpu_b].map((gpu) => cloud.time_us[cloud.gpus.indexOf(gpu)]);
  const marker = { color: COLOURS[0], opacity: 0.55, size: x.length > 200 ? 4 : 7 };
  return [[{ x, y, marker, mode: "markers", hoverinfo: "x+y" }], {
    xaxis: timeAxis(`µs on ${pair.gpu_a}`, x), yaxis: timeAxis(`µs on ${pair.gpu_b}`, y),
  }];
}

function barsChart(names, x, text, xaxis) {
  const bars = { type: "bar", orientation: "h", y: indices(names), x, text, marker: { color: COLOURS[0] } };
  return [[{ ...bars, width: 0.6, textposition: "outside", cliponaxis: false, hoverinfo: "skip" }], {
    margin: { l: 10, r: 70, t: 8, b: 10 }, xaxis, yaxis: namedAxis(names, downwards(names)),
  }];
}

function funnelChart(stages) {
  const sizes = stages.map(([, size]) => size);
  return barsChart(stages.map(([name]) => name), sizes.map((size) => Math.log10(1 + size)), sizes.map(count), {
    ...title("configs, on a log scale"), showticklabels: false, showgrid: false, fixedrange: true,
  });
}

function importanceChart(importance) {
  const shares = importance.map(([, share]) => share);
  return barsChart(importance.map(([name]) => name), shares, shares.map(percent), {
    ...title("share of the variance in log time"), tickformat: ".0%", range: [0, Math.max(0.1, ...shares)],
  });
}

function historyChart({ points, steps }) {
  const best = { x: [...steps[0], points[0].at(-1)], y: [...steps[1], steps[1].at(-1)] };
  return [[
    { x: points[0], y: points[1], mode: "markers", marker: { color: GREY, opacity: 0.6, size: 6 }, hoverinfo: "x+y" },
    { ...best, mode: "lines", line: { shape: "hv", color: COLOURS[0], width: 2.5 }, hoverinfo: "x+y" },
  ], { xaxis: title("seconds since the search began"), yaxis: timeAxis("µs", points[1]) }];
}

function parametersChart({ x, y, xs, ys, time_us }) {
  const best = Math.min(...time_us.flat().filter((time) => time !== null));
  const z = time_us.map((row) => row.map((time) => time && Math.log(time / best)));
  const text = time_us.map((row) => row.map((time) => (time === null ? "" : figure(time))));
  const [traces] = heatMap(xs, ys, z, text, Math.max(Math.log(1.25), ...z.flat()));
  return [traces, { xaxis: namedAxis(xs, title(x)), yaxis: namedAxis(ys, title(y)) }];
}

const AXIS = { automargin: true, zeroline: false, gridcolor: "#edf0f4", ticklabelstandoff: 5 };

// With no chart, the place is left empty.
function draw(id, chart) {
  const place = document.getElementById(id);
  Plotly.purge(place);
  place.hidden = !chart;
  if (!chart) return;
  const [traces, layout] = chart;
  place.style.height = `${layout.height ?? 270}px`;
  Plotly.newPlot(place, traces, {
    margin: { l: 10, r: 10, t: 8, b: 10 }, showlegend: false,
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#374151" },
    ...layout, height: undefined, xaxis: { ...AXIS, ...layout.xaxis }, yaxis: { ...AXIS, ...layout.yaxis },
  }, { displayModeBar: false, responsive: true });
}
