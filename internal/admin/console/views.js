// Each view turns an answer of the API into elements.

const mostRules = 24;
const keyText = (key) => h("div.mono", key);
const ruleText = (rule) => (rule === "*" ? "every rule" : rule);

function healthView(status, changes) {
  const store = {healthy: pill("good", "Redis healthy"), degraded: pill("bad", "Redis degraded"), memory: pill("good", "In memory")};
  const versions = new Set(status.nodes.map((node) => node.policies.join()).filter(Boolean));
  return [
    store[status.store],
    pill("", status.scope === "partial" ? "this node only" : plural(status.nodes.length, "node")),
    versions.size > 1 ? pill("warn", `${versions.size} policy versions`) : [...versions].map((version) => pill("", `policy ${version}`)),
    changes.length > 0 && pill("warn", `${plural(changes.length, "change")} in force`),
  ];
}

const banner = (tone, title, ...rest) => h("div.banner." + tone, {"data-key": title}, h("strong", title), rest);

function bannersView(status, changes) {
  const all = changes.find((change) => change.rule === "*");
  return [
    all && banner("bad", `Every rule and shedder is ${all.effect === "off" ? "off" : "in shadow"}.`,
      h("span", `Nobody is limited until ${clock(all.ends)}: ${all.reason}`), h("button.end", {onclick: () => askUndo(all)}, "Turn back on…")),
    status.store === "degraded" && banner("bad", "Redis is failing.", h("span", "The failure modes decide, and changes stay in force. " +
      (status.scope === "partial" ? "This page shows one node, and a new change reaches the others when Redis is back." : ""))),
  ];
}

function totalsView({traffic}) {
  const all = sum(stepTotals(traffic));
  const share = (n) => (n / all < 0.001 ? "<0.1%" : `${(100 * n / all).toFixed(1)}%`);
  return ["admitted", "delayed", "refused", "shed"].map((outcome) => {
    const n = sum(traffic[outcome]);
    return h("div." + outcome, h("div.swatch", outcomes[outcome]), h("strong", count(n)), n > 0 && h("span.soft.small", share(n)));
  });
}

function topView({keys}) {
  if (!keys.length) return empty("Nobody is being refused", "Keys appear here within five seconds, shadow refusals included.");
  return table(["Key", "Rule", "#Refusals", "", "Last", "#"], keys.map((key) => {
    const about = `${key.key} under ${key.rule}`;
    return [key.id, keyText(key.key),
      h("div", key.rule, " ", key.shadow ? pill("warn", "shadow") : key.reason !== "over_limit" && pill("bad", words(key.reason))),
      h("strong", count(key.refusals)), sparkline(key), h("span.soft.small.number", `${span(key.last_ago_ms)} ago`),
      [link("Explain", about, () => explain({id: key.id}, true)), link("Reset", about, () => askReset({id: key.id}, key))]];
  }));
}

function rulesView(status, filter) {
  const activity = (rule) => (rule.mode !== rule.stated_mode ? 2 : rule.traffic ? 1 : 0);
  let rules = status.rules.filter((rule) => rule.name.toLowerCase().includes(filter.toLowerCase()));
  const found = rules.length;
  if (found > mostRules) rules = rules.toSorted((a, b) => activity(b) - activity(a)).slice(0, mostRules);
  $("rules-count").textContent = found > mostRules ? `${mostRules} of ${exact(found)}; filter to see others` : "last 5 minutes";
  if (!found) return empty("No rule", filter ? "None has such a name." : "The policy is empty.");
  return rules.toSorted((a, b) => (a.kind === "shedder") - (b.kind === "shedder")).map((rule) => ruleCard(status, rule));
}

function ruleCard(status, rule) {
  const series = rule.traffic ?? {};
  const about = rule.kind === "shedder" ? ["load shedder"] : [rule.limit ?? "set by each call", words(rule.algorithm ?? ""), rule.kind === "envoy" && "Envoy"];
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

function explanationView(explanation, request) {
  const matched = explanation.rules.filter((finding) => finding.matched).toSorted((a, b) => a.allowed - b.allowed);
  const unmatched = explanation.rules.filter((finding) => !finding.matched);
  return [
    h("p.summary." + (explanation.allowed ? "good" : "bad"), explanation.summary),
    matched.map((finding) => findingView(finding, request)),
    unmatched.length > 0 && h("div.finding.small", unmatched.map((finding) => h("p.soft", h("strong", finding.rule), ` does not match: ${finding.why}`))),
    explanation.notes.map((note) => h("p.soft.small", note)),
  ];
}

function findingView(finding, request) {
  const {usage} = finding, tone = finding.allowed ? "good" : finding.mode === "shadow" ? "warn" : "bad";
  const about = `${finding.key} under ${finding.rule}`;
  // A described request's key can be acted on once it is listed.
  const target = finding.id ? {id: finding.id} : (request.key || request.id) && {...request, rule: finding.rule};
  return h("div.finding." + tone, {"data-key": finding.rule},
    h("div.row", h("h3", finding.rule), finding.key && keyText(finding.key),
      h("span.end", pill(tone, finding.allowed ? "admits" : tone === "warn" ? "would refuse" : "refuses"))),
    usage && [
      h("div.meter", {"aria-hidden": "true"}, h("div", {width: `${100 - 100 * usage.remaining / (usage.capacity || 1)}%`})),
      h("div.row.small", h("span", `${exact(usage.remaining)} of ${exact(usage.capacity)} left`, usage.reset_after_ms > 0 && `, all in ${span(usage.reset_after_ms)}`),
        h("span.soft.end", usage.limit)),
      usage.degraded && h("p.error.small", "Redis did not answer: this is the failure mode’s count on one node."),
    ],
    h("p.soft.small", finding.verdict !== "admits" && `It ${finding.verdict}. `, `It applies because ${finding.why}.`),
    finding.changes.map((change) => h("p.small", pill("warn", change.effect), ` for ${span(change.ends_in_ms)}: ${change.reason}`)),
    h("div.row", target && [
      link("Reset", about, () => askReset(target, finding)),
      link("Override", about, () => askOverride(target, finding)),
      link("Block", about, () => askBlock(target, finding)),
    ]));
}

function changesView(changes) {
  if (!changes.length) return empty("No change is in force", "Overrides, blocks and switched rules are listed here while they last.");
  return table(["What", "Effect", "Reason", "Ends in", "#"], changes.map((change) => [
    `${change.kind} ${change.rule} ${change.id}`,
    [h("div", ruleText(change.rule)), change.key && h("div.mono.soft", change.key)],
    pill(change.kind === "block" ? "bad" : "warn", change.effect),
    [h("div", change.reason), h("div.soft.small", change.by)],
    h("span.number", span(change.ends_in_ms)),
    link("Undo", `the ${change.kind} of ${change.key ?? ruleText(change.rule)}`, () => askUndo(change)),
  ]));
}

function nodesView(status) {
  const own = status.nodes[0].policies.join();
  return table(["Node", "Policy", "Up", "#Store"], status.nodes.map((node, i) => [
    node.id,
    [h("div", node.host || node.id), h("div.soft.small", `${node.program} · ${i === 0 ? "this node" : node.id}`)],
    [node.policies.map((version) => h("div.mono", version, node.policies.join() !== own && [" ", pill("warn", "differs")])),
      node.envoy_configs.map((version) => h("div.soft.small", `Envoy ${version}`))],
    h("span.number", span(Date.parse(status.now) - Date.parse(node.started))),
    node.degraded ? pill("bad", "degraded") : pill("good", status.store === "memory" ? "memory" : "healthy"),
  ]));
}

function auditView(audit) {
  if (!audit.length) return empty("Nothing has been changed", "Every action leaves a line here and in the node’s log.");
  return table(["When", "Action", "What", "Reason"], audit.slice(0, 100).map((line) => [
    line.id, h("span.soft.number", new Date(line.at).toLocaleString("sv")), [h("div", line.action), h("div.soft.small", line.effect)],
    [h("div", ruleText(line.rule)), h("div.mono.soft", line.key)], [h("div", line.reason), h("div.soft.small", `${line.by} from ${line.from}`)],
  ]));
}

const ruleOptions = (status) => [
  h("option", {value: ""}, "All rules"),
  status.rules.filter((rule) => rule.kind !== "shedder").slice(0, 500).map((rule) => h("option", {value: rule.name, "data-key": rule.name}, rule.name)),
];
