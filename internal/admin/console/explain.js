// The view of an explanation.

function explanationView(explanation, request) {
  const matched = explanation.rules.filter((finding) => finding.matched).toSorted((a, b) => a.allowed - b.allowed);
  const unmatched = explanation.rules.filter((finding) => !finding.matched);
  const undecided = matched.some((finding) => finding.undecided && finding.mode === "enforce");
  return [
    h("p.summary." + (!explanation.allowed ? "bad" : undecided ? "warn" : "good"), explanation.summary),
    explanation.ip && addressView(explanation),
    matched.map((finding) => findingView(finding, request)),
    unmatched.length > 0 && h("div.finding.small", unmatched.map((finding) => h("p.soft", h("strong", finding.rule), ` does not match: ${finding.why}`))),
    explanation.notes.map((note) => h("p.soft.small", note)),
  ];
}

const changeLine = (change, ...rest) => h("p.small", pill(change.kind === "block" ? "bad" : "warn", change.effect),
  ` ${change.ip ?? ""} for ${span(change.ends_in_ms)}${change.pending ? ", pending on this node only" : ""}: `, h("bdi", change.reason), rest);

function addressView({ip, blocks}) {
  return h("div.finding", {"data-key": "*"},
    h("div.row", h("h3", ip.includes("/") ? "Network" : "Address"), keyText(ip),
      h("span.end", link("Block everywhere", ip, () => askBlockAddress(ip)))),
    blocks.map((block) => changeLine(block, link("Undo", `the block of ${block.ip}`, () => askUndo(block)))));
}

function usageView({usage, plan, plans}) {
  const onPlan = (one) => h("li", one.remaining === undefined ? "if unlimited: admitted" : `if ${one.limit}: ${exact(one.remaining)} left`);
  return [
    usage && plan !== "unknown" && [
      h("div.meter", {"aria-hidden": "true"}, h("div", {width: `${100 - 100 * usage.remaining / (usage.capacity || 1)}%`})),
      h("div.row.small", h("span", `${exact(usage.remaining)} of ${exact(usage.capacity)} left`, usage.reset_after_ms > 0 && `, all in ${span(usage.reset_after_ms)}`),
        h("span.soft.end", usage.limit)),
    ],
    plan && [
      h("p.small", plan === "unknown" ? "The key’s plan is unknown: it depends on the request." : "That is the plan of the key’s last refusal. It depends on the request."),
      h("ul.plans.small", plans.map(onPlan)),
    ],
    usage?.degraded && h("p.error.small", `${latest?.status.store_name ?? "The store"} did not answer: this is the failure mode’s count on one node.`),
  ];
}

// targetOf names a finding's counter for an action. A described request's key can be named once it is listed.
function targetOf(finding, request) {
  if (finding.id) return {id: finding.id};
  if (isKeyless(finding) && finding.usage && finding.key !== "(no key)") return {rule: finding.rule, key: [finding.key]};
  return (request.key || request.id) && {...request, rule: finding.rule};
}

const isKeyless = (finding) => finding.key?.endsWith("(no key)");

function findingView(finding, request) {
  const [tone, verdict] = finding.undecided ? ["warn", "plan unknown"] : finding.allowed ? ["good", "admits"]
    : finding.mode === "shadow" ? ["warn", "would refuse"] : ["bad", "refuses"];
  const about = `${finding.key} under ${finding.rule}`, target = finding.reason !== "missing_key" && targetOf(finding, request);
  return h("div.finding." + tone, {"data-key": `${finding.rule} ${finding.key}`},
    h("div.row", h("h3", finding.rule), finding.key && keyText(finding.key), h("span.end", pill(tone, verdict))),
    usageView(finding),
    finding.source && h("p.small", `Numbers: ${finding.source}.`),
    h("p.soft.small", finding.verdict !== "admits" && `It ${finding.verdict}. `, `It applies because ${finding.why}.`),
    finding.changes.map((change) => changeLine(change)),
    h("div.row.actions", target && [
      !finding.tenant && link("Reset", about, () => askReset(target, finding)),
      !finding.tenant && link("Override", about, () => askOverride(target, finding)),
      // A client would leave a block of its keyless counter by sending any key.
      !isKeyless(finding) && link("Block", about, () => askBlock(target, finding)),
    ]));
}
