// Fills the page for the chosen workload and device. Names reach the document only as text.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const listed = (pairs) => pairs.map(([name, number]) => `${name} ${count(number)}`).join(", ");
const sampled = (shown, all) => shown < all && `The dots show a sample: ${count(shown)} of ${count(all)}.`;

function show(id, chart, ...lines) {
  byId(`${id}-note`).textContent = lines.filter(Boolean).join("\n");
  draw(id, chart);
}

// Offers the items in a list, and shows the one that is chosen. A choice is kept while its name is on offer.
function offer(id, items, nameOf, showItem) {
  const select = byId(id);
  const [before, names] = [select.selectedOptions[0]?.textContent, items.map(nameOf)];
  select.replaceChildren(...names.map((name) => new Option(name)));
  select.selectedIndex = Math.max(names.indexOf(before), 0);
  select.hidden = !items.length;
  select.onchange = () => showItem(items[select.selectedIndex]);
  select.onchange();
}

function showWorkload(workload) {
  showLosses(workload);
  offer("pair", workload.correlations, (pair) => `${pair.gpu_a} and ${pair.gpu_b}`, (pair) => showPair(workload, pair));
  offer("gpu", workload.gpus, (group) => device(group.gpu), showGroup);
}

function showLosses({ losses, portable: [portable], left_out }) {
  const reasons = left_out.map((row) => `${row.gpu} is left out: ${row.reason}.`);
  if (!losses.length) return show("losses", null, "This needs the same workload timed on two GPUs.", ...reasons);
  const config = portable && Object.entries(portable.config).map(([name, value]) => `${name}=${value}`).join(" ");
  show(
    "losses", lossesChart(losses),
    "The extra time that the row's winner takes, over the column's own winner, whose time is given.",
    portable && `Most portable, ${loss(portable.worst_time_ratio)} at worst: ${portable.variant} ${config}`,
    losses.some((cell) => cell.status === "unknown")
      && "Unknown means never timed there: on that GPU, run tuner sweep FILE --winners DIR.",
    ...reasons,
  );
}

function showPair({ cloud, parameters }, pair) {
  if (!pair?.configs) return show("agreement", null, "No tuned config was timed on two GPUs.");
  const causes = parameters
    .filter((row) => row.gpu_a === pair.gpu_a && row.gpu_b === pair.gpu_b && row.share >= 0.1)
    .map((row) => `${row.parameter} (${percent(row.share)})`);
  show(
    "agreement", agreementChart(cloud, pair),
    `Kernels timed on both: ${count(pair.configs)}. Rank correlation: ${pair.spearman?.toFixed(2) ?? "unknown"}.`,
    causes.length ? `The difference is explained by ${causes.join(", ")}.` : "No one parameter explains a difference.",
    sampled(cloud.time_us[0].length, cloud.count),
  );
}

function showGroup(group) {
  const { funnel, history, importance } = group;
  const where = group.gpu === "cpu" && "These times are the CPU's. Kernels for a GPU were compiled, not timed.";
  show(
    "funnel", funnelChart(funnel.stages),
    funnel.rejected.length && `Rejected by rule: ${listed(funnel.rejected)}.`,
    `Trials: ${listed(Object.entries(funnel.statuses))}.`,
  );
  if (history.count) {
    const text = "A dot for each timed config. A resumed sweep starts the clock again.";
    show("history", historyChart(history), text, sampled(history.points[0].length, history.count), where);
  } else show("history", null, "No timed trial says when it ran.");
  if (importance.length) {
    const text = "How much each parameter explains alone, among the configs that were timed.";
    show("importance", importanceChart(importance), text, where);
  } else show("importance", null, "Too few configs were timed to tell.");
  offer("axes", group.heat_maps, (map) => `${map.x} and ${map.y}`, (map) => {
    if (!map) return show("heat", null, "Fewer than two parameters vary among the timed configs.");
    const cut = map.cut && "Only the values with the best times are shown.";
    show("heat", parametersChart(map), "The best time in µs for each pair of values. Blank was not timed.", cut, where);
  });

  const shown = group.table.rows.length;
  byId("trials-note").textContent = [
    shown < group.trials
      ? `Showing ${count(shown)} of ${count(group.trials)} trials: the fastest, and some that have no rank. `
        + "tuner.load gives them all."
      : `All trials: ${count(shown)}.`,
    group.imported && `Imported, not measured by tile-tuner: ${count(group.imported)}.`,
    where, "Click a heading to sort.",
  ].filter(Boolean).join(" ");
  showTable(group.table, -1, 1);
}

// `direction` is 1 or -1. Missing values go last either way.
function showTable(table, sortedBy, direction) {
  const rows = table.rows.slice();
  if (sortedBy >= 0) {
    rows.sort(({ [sortedBy]: a }, { [sortedBy]: b }) => {
      if (a === null || b === null) return (a === null) - (b === null);
      const numbers = typeof a === "number" && typeof b === "number";
      return direction * (numbers ? a - b : String(a).localeCompare(String(b), "en", { numeric: true }));
    });
  }
  const kinds = table.columns.map((_, column) => (rows.some((row) => typeof row[column] === "string") ? "text" : ""));
  const element = byId("trials");
  element.replaceChildren();
  const head = element.createTHead().insertRow();
  table.columns.forEach((name, column) => {
    const heading = head.appendChild(document.createElement("th"));
    heading.className = kinds[column];
    heading.appendChild(document.createElement("button")).textContent = name;
    if (column === sortedBy) heading.ariaSort = direction > 0 ? "ascending" : "descending";
    heading.onclick = () => showTable(table, column, column === sortedBy ? -direction : 1);
  });
  const body = element.createTBody();
  for (const row of rows) {
    const line = body.appendChild(document.createElement("tr"));
    row.forEach((value, column) => {
      const isTime = value !== null && ["time_us", "spread_us"].includes(table.columns[column]);
      Object.assign(line.insertCell(), { textContent: isTime ? value.toFixed(3) : value, className: kinds[column] });
    });
  }
}

if (data.winners.length) draw("winners", winnersChart(data.winners, data.gpus));
offer("workload", data.workloads, named, showWorkload);
