// Every action asks first, in a dialog that also takes its reason and expiry.

const terms = {"15 minutes": 15, "1 hour": 60, "4 hours": 240, "1 day": 1440, "7 days": 10080, "30 days": 43200};

const field = (label, name, attributes = {}) => h("label", label, h("input", {name, ...attributes}));

// ask posts body to route once confirmed. What lasts needs a reason and a term;
// read adds what the dialog's own fields hold.
function ask({title, about, verb, danger, route, body, lasts, fields = [], read = () => ({})}) {
  const dialog = $("dialog"), error = h("p.error.wide", {role: "alert"});
  const confirm = h("button.primary" + (danger ? ".danger" : ""), verb);
  const onsubmit = async (event) => {
    event.preventDefault();
    const form = event.target.elements;
    const term = lasts ? {duration_ms: form.term.value * 60000} : {};
    const isOpen = () => dialog.open && confirm.isConnected;
    confirm.disabled = true;
    error.textContent = "";
    try {
      const outcome = await api(route + "?wait=true", {...body, ...term, ...read(form), reason: form.reason.value, by: sessionStorage.by || "console"});
      if (isOpen()) dialog.close();
      toast(...outcome.done, ...outcome.notes, outcome.reach);
    } catch (failure) {
      const unknown = !(failure.status < 500);
      if (unknown) rememberUnknown([...unknownOutcomes(), {title, at: Date.now()}]);
      error.textContent = inPageTerms(failure.message) + (unknown ? " The outcome is unknown: it may have been done, or may still be." : "");
      confirm.disabled = false;
      if (isOpen()) (form[failure.message.split(":")[0]] ?? confirm).focus();
      else toast(`${title}: ${error.textContent}`);
    }
    if (latest) refresh();
  };
  dialog.replaceChildren(h("form.fields", {onsubmit, autocomplete: "off"},
    h("h2.wide", {id: "dialog-title"}, title), h("p.soft.wide", about), fields,
    h("label.wide", "Reason", h("input", {name: "reason", maxlength: 200, required: lasts && "", placeholder: lasts ? "What the next operator should know" : "optional"})),
    lasts && h("label.wide", "Ends after", h("select", {name: "term"},
      Object.entries(terms).map(([text, value]) => h("option", {value, selected: value === 60 && ""}, text)))),
    error,
    h("div.row.wide", h("button.end", {type: "button", onclick: () => dialog.close()}, "Cancel"), confirm)));
  dialog.showModal();
}

const inPageTerms = (text) => text.replace('block it by "ip"', "use “Block an address”");

// An action that got no answer stays on the page, across reloads, until the operator dismisses it.
const unknownOutcomes = () => JSON.parse(sessionStorage.unknown ?? "[]");

function rememberUnknown(actions) {
  sessionStorage.unknown = JSON.stringify(actions);
  if (latest) drawStatus();
}

// asOf has the node refuse to end a change that is newer than these, which the page shows.
const asOf = (changes) => ({as_of_ms: changes.reduce((newest, change) => Math.max(newest, Date.parse(change.made)), 0)});

function askReset(target, {key, rule, changes = []}) {
  ask({
    title: `Reset ${key}`, verb: "Reset", route: "reset", body: {...target, ...asOf([...latest.changes, ...changes])},
    about: `Forgets what this key has used under ${rule}, and lifts its block there. Its other quotas stay as they are.`,
  });
}

function askBlock(target, {key, rule}) {
  ask({
    title: `Block ${key}`, verb: "Block", danger: true, route: "block", body: target, lasts: true,
    about: `Refuses every request of this key that ${rule} covers.`,
  });
}

function askBlockAddress(ip) {
  ask({
    title: ip ? `Block ${ip}` : "Block an address", verb: "Block", danger: true, route: "block", body: {ip}, lasts: true,
    about: "Refuses every request from an address or a network, whatever the rules count by or except.",
    fields: !ip && h("label.wide", "Address or network", h("input", {name: "ip", required: "", placeholder: "203.0.113.9 or 203.0.113.0/24", spellcheck: "false"})),
    read: (form) => (ip ? {} : {ip: form.ip.value.trim()}),
  });
}

function askOverride(target, {key, rule, usage, plan, plans}) {
  const {algorithm, limit} = usage ?? latest.status.rules.find((one) => one.name === rule) ?? {};
  const replaced = plan === "unknown" ? `its plan, which is unknown: ${plans.map((one) => one.limit).join(" or ")}` : limit;
  const size = {token_bucket: "burst", leaky_bucket: "queue", concurrency: "max"}[algorithm];
  ask({
    title: `Override ${key}`, verb: "Override", route: "override", body: target, lasts: true,
    about: `Gives this key other numbers under ${rule}${replaced ? `, in place of ${replaced}` : ""}.`,
    fields: [
      size !== "max" && field("Rate", "rate", {placeholder: limit?.split(",")[0]}),
      size && field(size[0].toUpperCase() + size.slice(1), size, {type: "number", min: 0, placeholder: size === "burst" ? "in step with the rate" : ""}),
      h("label.check.wide", h("input", {type: "checkbox", name: "unlimited"}), "No limit at all"),
    ],
    read: (form) => ({rate: form.rate?.value, unlimited: form.unlimited.checked, ...(form[size]?.value ? {[size]: Number(form[size].value)} : {})}),
  });
}

function askMode(rule, mode) {
  const switched = latest.changes.find((change) => change.kind === "mode" && change.rule === rule.name);
  if (switched && mode === rule.stated_mode) return askUndo(switched);
  ask({
    title: `Switch ${rule.name} to ${mode}`, verb: "Switch", route: "rule", body: {rule: rule.name, mode}, lasts: true,
    about: {enforce: "It will refuse what does not fit.", shadow: "It will count and report, and refuse nobody.", off: "It will neither count nor refuse."}[mode],
  });
}

function askAllOff() {
  ask({
    title: "Turn off every rule and shedder", verb: "Turn all off", danger: true, route: "rule", body: {all: true}, lasts: true,
    about: "Nothing will be limited, delayed, blocked or shed.",
    fields: h("label.check.wide", h("input", {type: "checkbox", name: "shadow"}), "Keep counting, in shadow"),
    read: (form) => ({mode: form.shadow.checked ? "shadow" : "off"}),
  });
}

function askUndo(change) {
  const target = change.ip ? {ip: change.ip} : change.id ? {id: change.id} : change.rule === "*" ? {all: true} : {rule: change.rule};
  ask({
    title: change.key ? `Lift the ${change.kind} of ${change.key}` : `Undo the switch of ${ruleText(change.rule)}`,
    verb: "Undo", route: change.key ? change.kind : "rule", body: {...target, undo: true, ...asOf([change])},
    about: `${change.by || "Somebody"} made it on ${moment(change.made)}: ${change.reason}`,
  });
}

let toastTimer;

function toast(...lines) {
  show($("toast"), lines.map((line) => h("p", inPageTerms(line))));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => show($("toast")), 4000 + 50 * lines.join("").length);
}
