// Signing in, polling and wiring. The token and the name stay in this tab's session storage.

// A refresh takes about a second while the store stalls, so one that takes lateAfter is the node's fault.
const refreshEvery = 2000, lateAfter = 2500, giveUpAfter = 10000;
const noAnswer = "The node does not answer.";
let latest, refreshTimer, refreshes = 0, topLimit = 50;
let trouble; // why the page is not up to date, if it is not
let explained; // the request whose explanation is on the page

// A header's value is a string of bytes.
const asBytes = (text) => String.fromCharCode(...new TextEncoder().encode(text));

async function api(route, body) {
  let response, text;
  try {
    response = await fetch("v1/" + route, {
      method: body ? "POST" : "GET", body: body && JSON.stringify(body),
      headers: {Authorization: "Bearer " + asBytes(sessionStorage.token)}, signal: AbortSignal.timeout(giveUpAfter),
    });
    text = await response.text();
  } catch {
    throw new Error(noAnswer);
  }
  const answer = response.headers.has("X-Headgate-Admin") && response.headers.get("Content-Type")?.includes("json") ? JSON.parse(text) : {};
  if (response.status === 401) signOut("That token was not accepted.");
  if (!response.ok) throw Object.assign(new Error(answer.detail ?? `The node answered ${response.status}.`), {status: response.status});
  return answer;
}

// refresh draws the latest state, and goes on doing so while the tab is in view.
async function refresh() {
  clearTimeout(refreshTimer);
  const turn = ++refreshes;
  const top = api("top?" + new URLSearchParams({limit: topLimit, rule: $("top-rule").value}))
    .catch((failure) => (failure.status === 400 ? {keys: []} : Promise.reject(failure))); // the rule has gone
  const late = setTimeout(() => {
    if (turn !== refreshes || !latest) return;
    trouble = noAnswer;
    drawStatus();
  }, lateAfter);
  const result = await Promise.all([api("status"), top, api("changes")]).catch((failure) => failure);
  clearTimeout(late);
  if (turn !== refreshes) return;
  if (result instanceof Error && !latest) return signOut(result.message);
  trouble = result instanceof Error && result.message;
  if (trouble) {
    drawStatus();
  } else {
    latest = {status: result[0], top: result[1], ...result[2]};
    draw();
    if (explained) fetchExplanation(explained);
  }
  if (!document.hidden) refreshTimer = setTimeout(refresh, refreshEvery);
}

function drawStatus() {
  $("app").classList.toggle("stale", Boolean(trouble));
  show($("health"), trouble ? pill("bad", "Disconnected") : healthView(latest));
  show($("banners"), bannersView(latest, trouble));
}

function draw() {
  const {status, top, audit} = latest;
  $("gate").hidden = true;
  $("app").hidden = false;
  drawStatus();
  show($("totals"), totalsView(status));
  show($("traffic"), trafficChart(status));
  show($("top"), topView(top));
  show($("top-rule"), ruleOptions(status));
  show($("explain-key").elements.rule, ruleOptions(status));
  show($("rules"), rulesView(status, $("rules-filter").value));
  show($("changes"), changesView(latest));
  show($("nodes"), nodesView(status));
  show($("audit"), auditView(audit));
  drawUsage(status);
}

function signOut(message = "") {
  clearTimeout(refreshTimer);
  refreshes++;
  latest = explained = undefined;
  forgetUsage();
  sessionStorage.removeItem("token");
  $("dialog").close();
  $("explain-key").reset();
  $("explain-request").reset();
  show($("explanation"), empty("Why is somebody refused?", "Give a key or describe a request, or pick a key from the list."));
  $("app").hidden = true;
  $("gate").hidden = false;
  $("sign-in-error").textContent = message;
  $("token").focus();
}

async function explain(request, moveFocus) {
  await fetchExplanation(explained = request);
  if (moveFocus) $("explanation").focus();
}

async function fetchExplanation(request) {
  const result = await api("explain", request).catch((failure) => failure);
  if (request !== explained) return;
  if (result instanceof Error) explanationFailed(result);
  else show($("explanation"), explanationView(result, request));
}

function explanationFailed(failure) {
  if (failure.status === 400) explained = undefined;
  show($("explanation"), h("div.empty", h("span.error", inPageTerms(failure.message))));
}

function keyRequest({key: {value}, rule: {value: rule}}) {
  const text = value.trim(), parts = latest.status.rules.find((one) => one.name === rule)?.key?.length ?? 1;
  if (!text) return {rule};
  if ([...latest.top.keys, ...latest.changes].some((listed) => listed.id === text)) return {id: text, rule};
  return {rule, key: parts > 1 && !text.includes("…") ? text.split(/\s*,\s*/) : [text]};
}

function describedRequest(form) {
  const pairs = (name) => {
    const lines = form[name].value.split("\n").filter((line) => line.trim()).map((line) => line.match(/^\s*([^:=\s]+)\s*[:=]\s*(.*)$/));
    if (lines.includes(null)) throw Object.assign(new Error(`${name}: write each on a line of its own, as NAME: VALUE`), {status: 400});
    return [...Map.groupBy(lines, (match) => match[1])].map(([key, matches]) => [key, matches.map((match) => match[2].trim())]);
  };
  const object = (entries) => (entries.length ? Object.fromEntries(entries) : undefined);
  const attrs = pairs("attrs").map(([name, values]) => {
    if (values.length > 1) throw Object.assign(new Error(`attrs: ${name} is given twice, and an attribute has one value`), {status: 400});
    return [name, values[0]];
  });
  return {method: form.method.value.trim(), ip: form.ip.value.trim(), path: form.path.value.trim(), headers: object(pairs("headers")), attrs: object(attrs),
    body: form.body.value || undefined};
}

function chooseExplainKind(kind) {
  for (const button of $("explain-kind").children) {
    button.setAttribute("aria-pressed", button.value === kind);
    $("explain-" + button.value).hidden = button.value !== kind;
  }
}

function setTheme(theme) {
  localStorage.theme = document.documentElement.dataset.theme = theme;
  $("theme").textContent = `Theme: ${theme}`;
}

function onSubmit(id, handle) {
  $(id).onsubmit = (event) => {
    event.preventDefault();
    handle(event.target.elements);
  };
}

onSubmit("sign-in", () => {
  sessionStorage.token = $("token").value.trim();
  sessionStorage.by = localStorage.name = $("name").value.trim(); // the second only fills in the next sign-in
  $("token").value = "";
  refresh();
});
onSubmit("explain-key", (form) => explain(keyRequest(form)));
onSubmit("explain-request", (form) => {
  try {
    explain(describedRequest(form));
  } catch (failure) {
    explanationFailed(failure);
  }
});
for (const button of $("explain-kind").children) button.onclick = () => chooseExplainKind(button.value);
$("sign-out").onclick = () => signOut();
$("switch-all").onclick = askAllOff;
$("block-address").onclick = () => askBlockAddress();
$("theme").onclick = () => setTheme({auto: "light", light: "dark"}[localStorage.theme] ?? "auto");
$("top-rule").onchange = refresh;
$("rules-filter").oninput = () => show($("rules"), rulesView(latest.status, $("rules-filter").value));
// A toast may cover controls, so it goes once the operator clicks elsewhere.
document.onpointerdown = (event) => {
  if (!$("toast").contains(event.target)) show($("toast"));
};
document.onvisibilitychange = () => latest && !document.hidden && refresh();
document.onkeydown = (event) => {
  if (event.key !== "/" || !latest || $("dialog").open || event.target.matches("input, textarea, select")) return;
  event.preventDefault();
  chooseExplainKind("key");
  $("explain-key").elements.key.focus();
};

new ResizeObserver(([{target}]) => document.documentElement.style.setProperty("--banners", `${target.offsetHeight}px`)).observe($("banners"));

$("name").value = sessionStorage.by ?? localStorage.name ?? "";
setTheme(localStorage.theme ?? "auto");
const remembered = sessionStorage.token;
signOut();
if (remembered) {
  $("gate").hidden = true;
  sessionStorage.token = remembered;
  refresh();
}
