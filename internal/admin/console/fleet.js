// The views of the fleet: its health, its nodes, and which of them have each change.

function healthView({status, changes, pending_undos: undos}) {
  const store = {healthy: pill("good", `${status.store_name} healthy`), degraded: pill("bad", `${status.store_name} degraded`), memory: pill("good", "In memory"),
    saved: pill("good", "Saved on disk"), unsaved: pill("bad", "Not being saved")};
  const versions = new Set(status.nodes.map((node) => node.policies.join()).filter(Boolean));
  const pending = [...changes, ...undos].filter((change) => change.pending).length;
  return [
    store[status.store],
    pill("", status.scope === "partial" ? "this node only" : plural(status.nodes.length, "node")),
    status.scope !== "partial" && status.silent_nodes.length > 0 && pill("bad", `${exact(status.silent_nodes.length)} silent`),
    versions.size > 1 ? pill("warn", `${versions.size} policy versions`) : [...versions].map((version) => pill("", `policy ${version}`)),
    changes.length > 0 && pill("warn", `${plural(changes.length, "change")} in force`),
    pending > 0 && pill("bad", `${exact(pending)} pending`),
  ];
}

const banner = (tone, title, ...rest) => h("div.banner." + tone, {"data-key": title}, h("strong", title), rest);
const hasReachedAll = (change) => !change.pending && change.nodes.confirmed === change.nodes.total;

function bannersView({status, changes, pending_undos: undos}, trouble) {
  const isOverAll = (change) => change.kind === "mode" && change.rule === "*";
  const all = changes.find(isOverAll), undone = undos.find(isOverAll);
  const state = (change) => (change.effect === "off" ? "off" : "in shadow");
  const where = (change) => (change.pending ? " on this node only" : hasReachedAll(change) ? "" : ` on ${change.nodes.confirmed} of ${change.nodes.total} nodes`);
  return [
    trouble && banner("bad", trouble, h("span", `This is how things stood on ${moment(status.now)}. Trying again…`)),
    all && banner("bad", `Every rule and shedder is ${state(all)}${where(all)}.`,
      h("span", `Until ${moment(all.ends)}, in ${span(all.ends_in_ms)}: `, h("bdi", all.reason)), h("button.end", {onclick: () => askUndo(all)}, "Turn back on…")),
    undone && banner("bad", `Every rule and shedder may still be ${state(undone)} on the other nodes.`, h("span", `They hear of the undo when ${status.store_name} is back.`)),
    unknownOutcomes().map(({title, at}) => banner("warn", `Outcome unknown: ${title}.`,
      h("span", `It was sent on ${moment(at)}, and may have been done. The audit shows it if so.`),
      h("button.end", {onclick: () => rememberUnknown(unknownOutcomes().filter((other) => other.at !== at))}, "Dismiss"))),
    !trouble && status.store === "degraded" && degradedBanner(status),
    !trouble && status.store === "unsaved" && banner("bad", "This node cannot write to its state directory.",
      h("span", "Limiting goes on and changes stay in force, but a restart would lose the latest counts and changes. The node’s log has the cause.")),
  ];
}

function degradedBanner(status) {
  const degraded = status.nodes.filter((node) => node.degraded).length;
  const whose = status.scope === "partial" || status.nodes.length === 1 ? "this node" : `${degraded} of ${status.nodes.length} nodes`;
  return banner("bad", `${status.store_name} is failing some or all calls from ${whose}.`, h("span", "The failure modes decide those requests, and changes stay in force. " +
    (status.scope === "partial" ? `This page shows one node, and a new change may reach the others only when ${status.store_name} is back.` : "")));
}

function spreadView(change) {
  const {total, confirmed, have, unconfirmed, unable} = change.nodes;
  if (change.pending) return [pill("bad", "pending"), h("div.soft.small", "on this node only")];
  if (hasReachedAll(change)) return h("span.number", {title: have.join(", ")}, `${confirmed} of ${total}`);
  const nodes = [...latest.status.nodes, ...latest.status.silent_nodes];
  const names = (ids) => ids.map((id) => [nodes.find((node) => node.id === id)?.host, id].filter(Boolean).join(" ")).join(", ");
  return [
    h("span.pill.warn.number", {title: have.join(", ")}, `${confirmed} of ${total}`),
    unconfirmed.length > 0 && h("div.soft.small", `unconfirmed: ${names(unconfirmed)}`),
    unable.length > 0 && h("div.soft.small", `too old for it: ${names(unable)}`),
  ];
}

function changesView({changes, pending_undos: undos}) {
  if (!changes.length && !undos.length) return empty("No change is in force", "Overrides, blocks and switched rules are listed here while they last.");
  const [shown, more] = firstOf("changes", [...undos, ...changes], 100);
  return [table(["What", "Effect", "Reason", "Nodes", "#Ends in", "#"], shown.map((change) => {
    const undone = undos.includes(change);
    return [
      `${change.kind} ${change.rule} ${change.id ?? change.ip}`,
      [h("div", change.ip ? "everywhere" : ruleText(change.rule)), change.key && h("div.mono.soft", change.key)],
      h("div", undone ? pill("", `undone: ${change.effect}`) : pill(change.kind === "block" ? "bad" : "warn", change.effect)),
      [h("div", {dir: "auto"}, change.reason), h("div.soft.small", h("bdi", change.by))],
      spreadView(change),
      h("span", {title: moment(change.ends)}, span(change.ends_in_ms)),
      !undone && link("Undo", `the ${change.kind} of ${change.key ?? ruleText(change.rule)}`, () => askUndo(change)),
    ];
  })), more];
}

function nodeState(status, node) {
  const silence = span(Date.parse(status.now) - Date.parse(node.reported));
  if (status.silent_nodes.includes(node)) {
    const note = status.scope === "partial" ? `last seen ${silence} ago` : `for ${silence}${node.older_release ? ", or stopped" : ""}`;
    return [status.scope === "partial" ? pill("warn", "unknown") : pill("bad", "silent"), h("div.soft.small", note)];
  }
  if (status.store === "saved" || status.store === "unsaved") return pill(status.store === "saved" ? "good" : "bad", status.store);
  return node.degraded || status.scope === "partial" ? pill("bad", "degraded") : pill("good", status.store === "memory" ? "memory" : "healthy");
}

function nodesView(status) {
  const [self, ...others] = status.nodes, own = self.policies.join();
  return table(["Node", "Policy", "#Up", "#Store"], [self, ...status.silent_nodes, ...others].map((node) => [
    node.id,
    [h("div", node.host || node.id), h("div.soft.small", `${node.program} · ${node === self ? "this node" : node.id}`), node.older_release && pill("warn", "older release")],
    [node.policies.map((version) => h("div.mono", version, node.policies.join() !== own && [" ", pill("warn", "differs")])),
      node.envoy_configs.map((version) => h("div.soft.small", `Envoy ${version}`))],
    span(Date.parse(node.reported) - Date.parse(node.started)),
    nodeState(status, node),
  ]));
}
