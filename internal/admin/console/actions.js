// Every action asks first, in a dialog that also takes its reason and expiry.

const terms = {"15 minutes": 15, "1 hour": 60, "4 hours": 240, "1 day": 1440, "7 days": 10080, "30 days": 43200};
const reaches = {
  fleet: "Every node follows within 2 seconds.",
  local: "This node has no Redis, so this is local to it.",
  pending: "Redis is not answering: only this node has it until Redis is back.",
};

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
    confirm.disabled = true;
    try {
      const outcome = await api(route, {...body, ...term, ...read(form), reason: form.reason.value, by: localStorage.name || "console"});
      dialog.close();
      toast(...outcome.done, ...outcome.notes, reaches[outcome.scope]);
      refresh();
    } catch (failure) {
      error.textContent = failure.message;
      confirm.disabled = false;
      (form[failure.message.split(":")[0]] ?? confirm).focus();
    }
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

function askReset(target, {key, rule}) {
  ask({
    title: `Reset ${key}`, verb: "Reset", route: "reset", body: target,
    about: `Forgets what this key has used under ${rule}, and lifts its block there. Its other quotas stay as they are.`,
  });
}

function askBlock(target, {key, rule}) {
  ask({
    title: `Block ${key}`, verb: "Block", danger: true, route: "block", body: target, lasts: true,
    about: `Refuses every request of this key that ${rule} covers.`,
  });
}

function askOverride(target, {key, rule, usage}) {
  const {algorithm, limit} = usage ?? latest.status.rules.find((one) => one.name === rule) ?? {};
  const size = {token_bucket: "burst", leaky_bucket: "queue", concurrency: "max"}[algorithm];
  ask({
    title: `Override ${key}`, verb: "Override", route: "override", body: target, lasts: true,
    about: `Gives this key other numbers under ${rule}${limit ? `, in place of ${limit}` : ""}.`,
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
  const target = change.id ? {id: change.id} : change.rule === "*" ? {all: true} : {rule: change.rule};
  ask({
    title: change.id ? `Lift the ${change.kind} of ${change.key}` : `Undo the switch of ${ruleText(change.rule)}`,
    verb: "Undo", route: change.id ? change.kind : "rule", body: {...target, undo: true},
    about: `${change.by || "Somebody"} made it at ${clock(change.made)}: ${change.reason}`,
  });
}

let toastTimer;

function toast(...lines) {
  show($("toast"), lines.map((line) => h("p", line)));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => show($("toast")), 4000 + 2000 * lines.length);
}
