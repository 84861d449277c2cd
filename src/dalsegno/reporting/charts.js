// Draws the charts of charts.py with plotly.js, and connects their controls.
"use strict";

const MOST_MARKERS = 60;

const dataOf = (element) => JSON.parse(element.querySelector(":scope > script").textContent);
const color = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
const runColor = (number) => color(`run${number % 8}`);
// One run has a colour for each split. Several have a colour each, and a line style for each split.
const isAlone = (runs) => Object.keys(runs).length === 1;

// Plotly reads tags and entities in its labels.
const asText = (text) => text.replace(/[&<>%$]/g, (character) => `&#${character.charCodeAt(0)};`);

function tracesOf(line, runs) {
  const isValidation = line.split === "validation";
  const { points, extremes, group_size: groupSize } = line.curve;
  const hue = isAlone(runs) ? color(line.split) : runColor(line.run);
  const name = isAlone(runs) ? line.split : `${asText(runs[line.run].name)}, ${line.split}`;
  const trace = ({ steps, values }, note, style) => ({
    x: steps,
    y: values,
    mode: "lines",
    hovertemplate: `${name}<br><b>%{y:.5~g}</b> at step %{x:,d}${note}<extra></extra>`,
    hoverlabel: { bgcolor: color("page"), bordercolor: hue, font: { color: color("text") } },
    ...style,
  });

  const hasMarkers = points.steps.length <= (isValidation ? MOST_MARKERS : 1);
  const traces = [
    trace(points, extremes ? `<br>mean of ${groupSize.toLocaleString("en")} rows` : "", {
      mode: hasMarkers ? "lines+markers" : "lines",
      line: { color: hue, width: 1.6, dash: isValidation && !isAlone(runs) ? "dot" : "solid" },
      marker: { color: hue, size: 6 },
      zorder: isValidation ? 2 : 1,
    }),
  ];
  if (extremes) {
    traces.push(trace(extremes, "", { line: { color: hue, width: 1 }, opacity: 0.4 }));
  }
  if (line.best) {
    const [step, score] = line.best;
    const marker = { color: hue, size: 15, symbol: "circle-open", line: { width: 1.6 } };
    traces.push(
      trace({ steps: [step], values: [score] }, "<br>best checkpoint", { mode: "markers", marker }),
    );
  }
  return traces;
}

function restartsOf(run, hue) {
  return {
    type: "path",
    path: run.restarts.map((step) => `M${step},0L${step},1`).join(""),
    yref: "paper",
    layer: "below",
    line: { color: hue, width: 1, dash: "dash" },
  };
}

function draw(figure) {
  const section = figure.closest(".comparison");
  const [runs, chart] = [dataOf(section), dataOf(figure)];
  const isShown = (key) => section.querySelector(`.legend [value="${key}"]`)?.checked ?? true;
  const lines = chart.lines.filter((line) => isShown(line.run) && isShown(line.split));
  const restarted = Object.entries(runs).filter(([key, run]) => isShown(key) && run.restarts.length);
  const type = figure.querySelector(".log").checked ? "log" : "linear";
  const axis = { gridcolor: color("rule"), zerolinecolor: color("rule"), automargin: true };
  const layout = {
    // While a revision stays the same, so does the reader's zoom.
    uirevision: "kept",
    xaxis: { ...axis, rangemode: "tozero" },
    yaxis: {
      ...axis,
      type,
      uirevision: type,
      rangemode: chart.from_zero ? "tozero" : "normal",
      exponentformat: "e",
      minexponent: 4,
      minorloglabels: "complete",
    },
    shapes: restarted.map(([key, run]) =>
      restartsOf(run, isAlone(runs) ? color("soft") : runColor(key)),
    ),
    // One label for all the lines would put sparse validation scores under the wrong step.
    hovermode: "closest",
    hoverdistance: -1,
    // A finger scrolls the page, until it taps the zoom button.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
    showlegend: false,
    margin: { t: 24, r: 8, b: 24, l: 44 },
    font: { family: "system-ui, sans-serif", size: 11, color: color("soft") },
    modebar: { bgcolor: color("page"), color: color("soft"), activecolor: color("text") },
    paper_bgcolor: color("page"),
    plot_bgcolor: color("page"),
  };
  const traces = lines.flatMap((line) => tracesOf(line, runs));
  Plotly.react(figure.querySelector(".plot"), traces, layout, {
    responsive: true,
    displaylogo: false,
    showTips: false,
    doubleClick: "autosize",
    doubleClickDelay: 500,
    // Named one by one, because Plotly's own set has a button that uploads the chart.
    modeBarButtons: [["zoom2d", "pan2d", "autoScale2d"]],
  });
}

// A chart in a closed section has no size yet.
function drawVisible(element) {
  element.querySelectorAll(".chart:not(details:not([open]) *)").forEach(draw);
}

document.addEventListener("change", ({ target }) => {
  const figure = target.closest(".chart");
  if (figure) draw(figure);
  else drawVisible(target.closest(".comparison"));
});
document.addEventListener("toggle", ({ target }) => drawVisible(target), { capture: true });
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => drawVisible(document));
drawVisible(document);
