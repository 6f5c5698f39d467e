// The totals of metered rules. Reading them visits every key, so they are read seldom.

const usageEvery = 30000, usageRows = 100;
let usageWindow = "current", usageTurn = 0, usageReadAt = 0;

const usageQuery = (more) => "usage?" + new URLSearchParams({rule: $("usage-rule").value, window: usageWindow, contains: $("usage-filter").value.trim(), ...more});

function drawUsage(status) {
  const metered = status.rules.filter((rule) => rule.metered), chosen = $("usage-rule").value;
  $("usage-card").hidden = !metered.length;
  show($("usage-rule"), metered.map((rule) => h("option", {value: rule.name, "data-key": rule.name}, rule.name)));
  if (metered.length && (chosen !== $("usage-rule").value || Date.now() - usageReadAt >= usageEvery)) fetchUsage();
}

async function fetchUsage() {
  const turn = ++usageTurn;
  usageReadAt = Date.now();
  const report = await api(usageQuery({top: usageRows})).catch((failure) => failure);
  if (turn !== usageTurn) return;
  if (report instanceof Error) usageReadAt -= usageEvery - 2 * refreshEvery;
  show($("usage"), report instanceof Error ? h("div.empty", h("span.error", report.message)) : usageReportView(report));
}

function forgetUsage() {
  usageTurn++;
  usageReadAt = 0;
  show($("usage"));
}

function usageReportView(report) {
  const notes = report.notes.map((note) => h("p.soft.small", note));
  if (!report.count) return [empty("No use in this window", $("usage-filter").value.trim() ? "No key has that in its name." : "Totals appear within five seconds of a request."), notes];
  // The times are in the rule's zone, which is the one that the customer is billed in.
  const edge = (time) => h("span.number", {title: time}, time.slice(0, 16).replace("T", " ").replace(" 00:00", ""));
  return [
    h("p.usage-sum", h("strong", exact(report.used)), ` used by ${plural(report.count, "key")}`, report.overage > 0 && [" ", pill("warn", `${exact(report.overage)} overage`)],
      h("span.soft.small", ` as of ${clock(Date.now())}`), link("Refresh", "the totals", fetchUsage)),
    table(["Key", "Window", "#Used", "#Limit", "#Overage"], report.totals.map((total) => [
      [total.key, total.sha256, total.window_start, total.window_end].join(" "),
      h("div" + (total.overage > 0 ? ".warn" : ""), h("bdi.mono", {title: total.sha256 && `SHA-256 ${total.sha256}`}, total.key),
        total.limit !== null && h("div.meter", {"aria-hidden": "true"}, h("div", {width: `${Math.min(100 * total.used / (total.limit || 1), 100)}%`}))),
      h("span.soft", edge(total.window_start), " to ", edge(total.window_end)),
      h("strong", exact(total.used)), total.limit === null ? "unlimited" : exact(total.limit), total.overage > 0 ? pill("warn", exact(total.overage)) : "0",
    ])),
    report.count > report.totals.length && h("p.more.soft.small", `The ${report.totals.length} largest of ${exact(report.count)}. The CSV file has them all.`),
    notes,
  ];
}

async function downloadUsage() {
  const name = `${$("usage-rule").value}-${usageWindow}.csv`;
  $("usage-download").disabled = true;
  try {
    const response = await fetch("v1/" + usageQuery({format: "csv"}), {headers: {Authorization: "Bearer " + asBytes(sessionStorage.token)}});
    if (!response.ok) throw new Error((await response.json()).detail);
    // The mark at the start tells a spreadsheet that the file is UTF-8.
    const href = URL.createObjectURL(new Blob(["\ufeff", await response.blob()], {type: "text/csv"}));
    h("a", {href, download: name}).click();
    setTimeout(() => URL.revokeObjectURL(href), 60000);
  } catch (failure) {
    toast(`Nothing was downloaded: ${failure.message}`);
  }
  $("usage-download").disabled = false;
}

for (const button of $("usage-window").children) {
  button.onclick = () => {
    usageWindow = button.value;
    for (const other of $("usage-window").children) other.setAttribute("aria-pressed", other === button);
    fetchUsage();
  };
}
let usageFilterTimer;
$("usage-filter").oninput = () => {
  clearTimeout(usageFilterTimer);
  usageFilterTimer = setTimeout(fetchUsage, 400);
};
$("usage-rule").onchange = fetchUsage;
$("usage-download").onclick = downloadUsage;
