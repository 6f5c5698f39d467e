// Stacked bars of traffic. A series maps outcomes to counts, oldest first.

const outcomes = {admitted: "Admitted", overage: "Overage", delayed: "Delayed", shadow_refused: "Refused in shadow", refused: "Refused", shed: "Shed"};

const lengthOf = (series) => Object.values(series)[0]?.length ?? 0;
const stepTotals = (series) => Array.from({length: lengthOf(series)}, (_, i) => sum(Object.values(series).map((counts) => counts[i])));
const peakOf = (series) => Math.max(0, ...stepTotals(series));
const occurring = (series) => Object.keys(outcomes).filter((outcome) => series[outcome]);

// bars draws up to top. label names the time of a step, for its tooltip.
function bars(series, top, label) {
  const steps = lengthOf(series), height = 100;
  const about = (value) => occurring(series).filter(value).map((o) => `${exact(value(o))} ${outcomes[o].toLowerCase()}`).join(", ");
  const columns = Array.from({length: steps}, (_, i) => {
    let y = height;
    const parts = occurring(series).filter((o) => series[o][i]).map((o) => {
      const size = Math.max(height * series[o][i] / top, 1.5); // so that a single request shows
      y -= size;
      return h("rect." + o, {x: i + 0.12, width: 0.76, y: y.toFixed(1), height: size.toFixed(1)});
    });
    return parts.length > 0 && h("g", h("title", `${label(i)}: ${about((o) => series[o][i])}`), h("rect", {x: i, width: 1, height}), parts);
  });
  return h("svg.chart", {
    viewBox: `0 0 ${steps || 1} ${height}`, preserveAspectRatio: "none", role: "img", "aria-label": about((o) => sum(series[o])) || "no traffic",
  }, columns);
}

const stepTime = (status, steps) => (i) => clock(Date.parse(status.last_step) - (steps - 1 - i) * status.step_ms);

// roundUp gives a round number, whose half is round too.
function roundUp(n) {
  const unit = 10 ** Math.floor(Math.log10(n));
  return unit * [1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10].find((multiple) => multiple * unit >= n);
}

function trafficChart(status) {
  const series = status.traffic, seconds = status.step_ms / 1000;
  const rate = roundUp(Math.max(peakOf(series) / seconds, 1));
  const level = (value) => h("div.level", h("span", compact(value) + "/s"));
  return [
    h("div.plot", lengthOf(series)
      ? [level(rate), level(rate / 2), bars(series, rate * seconds, stepTime(status, lengthOf(series)))]
      : empty("No traffic yet", "Requests appear here within a few seconds.")),
    h("div.times", {"aria-hidden": "true"}, [5, 4, 3, 2, 1].map((minutes) => h("span", `−${minutes} min`)), h("span", "now")),
  ];
}

function sparkline(key) {
  const counts = key.by_minute.toReversed(), series = {[key.shadow ? "shadow_refused" : "refused"]: counts};
  return h("div.spark", bars(series, peakOf(series), (i) => `${counts.length - 1 - i} min ago`));
}
