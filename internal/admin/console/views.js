// Each view turns an answer of the API into elements.

const mostTopKeys = 200;
const keyText = (key) => h("div.mono", key);
const ruleText = (rule) => (rule === "*" ? "every rule" : rule);

function totalsView({traffic}) {
  const all = sum(stepTotals(traffic));
  const share = (n) => (n / all < 0.001 ? "<0.1%" : `${(100 * n / all).toFixed(1)}%`);
  return ["admitted", "delayed", "refused", "shed"].map((outcome) => {
    const n = sum(traffic[outcome]);
    return h("div." + outcome, h("div.swatch", outcomes[outcome]), h("strong", count(n)), n > 0 && h("span.soft.small", share(n)));
  });
}

function topView({keys}) {
  if (!keys.length && latest.changes.some((change) => change.ip)) return empty("No key is being refused", "Requests from a blocked address count under Traffic, and are not listed here.");
  if (!keys.length) return empty("Nobody is being refused", "Keys appear here within five seconds, shadow refusals included.");
  const showMore = () => {
    topLimit = mostTopKeys;
    refresh();
  };
  const more = keys.length === topLimit && h("p.more.soft.small", `The ${topLimit} most refused`, topLimit < mostTopKeys && link("Show more", "keys", showMore));
  return [table(["Key", "Rule", "#Refusals", "", "Last", "#"], keys.map((key) => {
    const about = `${key.key} under ${key.rule}`;
    return [key.id, keyText(key.key),
      h("div", key.rule, " ", key.shadow ? pill("warn", "shadow") : key.reason !== "over_limit" && pill("bad", words(key.reason))),
      h("strong", count(key.refusals)), sparkline(key), h("span.soft.small.number", `${span(key.last_ago_ms)} ago`),
      [link("Explain", about, () => explain({id: key.id}, true)), !key.tenant && link("Reset", about, () => askReset({id: key.id}, key))]];
  })), more];
}

function rulesView(status, filter) {
  const activity = (rule) => (rule.mode !== rule.stated_mode ? 2 : rule.traffic ? 1 : 0);
  const most = 120, found = status.rules.filter((rule) => rule.name.toLowerCase().includes(filter.toLowerCase()));
  $("rules-count").textContent = `${exact(found.length)}, with the last 5 minutes`;
  if (!found.length) return empty("No rule", filter ? "None has such a name." : "The policy is empty.");
  const [rules, more] = firstOf("rules", found.length > most ? found.toSorted((a, b) => activity(b) - activity(a)) : found, most);
  return [
    rules.toSorted((a, b) => (a.kind === "shedder") - (b.kind === "shedder")).map((rule) => ruleCard(status, rule)), more,
    status.rules_omitted && h("p.more.soft.small", "Another node has more rules than it can report. Its own console lists the rest."),
  ];
}

function ruleCard(status, rule) {
  const series = rule.traffic ?? {};
  const about = rule.kind === "shedder" ? ["load shedder"] : [rule.limit ?? "set by each call", rule.numbers_from && `or from ${rule.numbers_from.join(" and ")}`, words(rule.algorithm ?? ""), rule.kind === "envoy" && "Envoy"];
  return h("article.card.rule", {"data-key": rule.name},
    h("div.row", h("h3", rule.name),
      h("div.segments.end", {role: "group", "aria-label": `Mode of ${rule.name}`}, ["enforce", "shadow", "off"].map((mode) =>
        h("button", {value: mode, "aria-pressed": String(mode === rule.mode), onclick: () => mode === rule.mode || askMode(rule, mode)}, mode)))),
    h("p.soft.small", about.filter(Boolean).join(" · "), rule.mode !== rule.stated_mode && [" ", pill("warn", `switched from ${rule.stated_mode}`)]),
    h("div.mini", bars(series, peakOf(series), stepTime(status, lengthOf(series)))),
    h("div.row.counts.small", lengthOf(series)
      ? occurring(series).map((o) => h("span.swatch." + o, count(sum(series[o])), h("span.soft", " " + (o === "shadow_refused" ? "in shadow" : o))))
      : h("span.soft", rule.mode === "off" ? "Off" : rule.kind === "shedder" ? "Nothing shed" : "No traffic")));
}

function auditView(audit) {
  if (!audit.length) return empty("Nothing has been changed", "Every action leaves a line here and in the node’s log.");
  const [lines, more] = firstOf("lines of the audit", audit, 100);
  return [table(["When", "Action", "What", "Reason"], lines.map((line) => [
    line.id, h("span.soft.number", new Date(line.at).toLocaleString("sv")), [h("div", line.action), h("div.soft.small", line.effect)],
    [h("div", ruleText(line.rule)), h("div.mono.soft", line.key)], [h("div", {dir: "auto"}, line.reason), h("div.soft.small", h("bdi", line.by), ` from ${line.from}`)],
  ])), more];
}

const ruleOptions = (status) => [
  h("option", {value: ""}, "All rules"),
  status.rules.filter((rule) => rule.kind !== "shedder").map((rule) => h("option", {value: rule.name, "data-key": rule.name}, rule.name)),
];
